/* row_cells.h: the cells of a record, in any format that has columns. One thread for each `cells`.
 */
#pragma once

#include "trainer/data/parse/column_layout.h"
#include "trainer/data/parse/recipe.h"

/* Gives a cell for each of the layout's columns, and then one for each of its folders. `record` is
 * padded as cells need. A wrong row is STATUS_INVALID; the message does not say which it is. */
MUST_USE enum status row_cells_split(const struct recipe *recipe, const struct layout *layout,
                                     struct bytes record, struct cells *cells, struct error *err);
