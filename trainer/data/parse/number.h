/* number.h: dense cells to floats. The same bits on every CPU and in every locale. Any thread. */
#pragma once

#include "trainer/data/parse/cells.h"

/* Reads a decimal number such as -12, .5 or 3e-4, to within one unit of a float's last place. Empty
 * is 0. False for anything else, and for what is too large for a float. */
bool number_parse(const char *text, size_t size, float *out);

/* The same for the cell in each of `columns`, and sooner for short whole numbers. Returns the index
 * of the first that is not a number, or `count`. */
size_t number_parse_cells(const struct cells *cells, const uint32_t *columns, size_t count,
                          float *out);

/* Replaces each finite x with sign(x) * ln(1 + |x|), to within three units of the last place. */
void number_log1p(float *values, size_t count);
