/* delimited_row.h: whether a record of CSV or TSV is a row of its file. One thread for each
 * `cells`. */
#pragma once

#include "trainer/data/parse/column_layout.h"
#include "trainer/data/parse/recipe.h"

/* Splits `text`, which is padded as cells need. STATUS_INVALID for wrong quotes, a wrong count of
 * cells, a header, or a category that is not UTF-8; the message does not say which row it is. */
MUST_USE enum status delimited_row_split(const struct recipe *recipe, const struct layout *layout,
                                         struct bytes text, struct cells *cells, struct error *err);

/* How many lines go if this wrong record is skipped. 0 if it must not be, because other rows would
 * be lost or misread: it is a header, or a stray quote may have joined several rows. */
size_t delimited_row_lines_to_skip(const struct recipe *recipe, const struct layout *layout,
                                   struct bytes text, struct cells *cells);

/* Whether it has nothing but delimiters, as a spreadsheet saves an empty row. */
bool delimited_row_is_empty(const struct layout *layout, struct bytes text);
