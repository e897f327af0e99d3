/* json_cells.h: the cells of a row whose values are JSON's. One thread for each `cells`. */
#pragma once

#include "trainer/data/format/json_scan.h"
#include "trainer/data/parse/column_layout.h"

/* Why no cell can hold a value of that shape, or NULL. */
const char *json_cells_flaw(enum json_shape shape);

/* `members` has one for each of the layout's columns; a zeroed one is missing. */
MUST_USE enum status json_cells_make(const struct layout *layout, const struct json_entry *members,
                                     struct cells *cells, struct error *err);
