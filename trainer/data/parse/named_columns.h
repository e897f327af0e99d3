/* named_columns.h: the layout of a file that describes its own columns, as Parquet does. Only the
 * columns that the job uses become cells. Any thread. */
#pragma once

#include "trainer/data/parse/column_layout.h"

/* Places the job's columns among the file's, as if their names were a header. An input that the
 * file lacks becomes a column that `is_absent`; see names_check_input. It copies what it keeps, and
 * may be called again. The layout's `split` must be set. */
MUST_USE enum status names_place(const struct layout_request *request,
                                 const struct named_column *columns, size_t count,
                                 struct layout *layout, struct error *err);
/* Moves the columns that only prepared inputs use behind the others, and gives them no cells. */
MUST_USE enum status names_order_cells(struct layout *layout, struct error *err);

/* NULL unless the place is a named column's. */
const struct named_column *names_at(const struct layout *layout, uint32_t place);

/* STATUS_INVALID, with the nearest name, if the file lacks one of the layout's `inputs`. */
MUST_USE enum status names_check_input(const struct layout *layout, size_t input,
                                       struct error *err);
/* The same for all of them. */
MUST_USE enum status names_check_inputs(const struct layout *layout, struct error *err);

/* Whether two files' columns can be one: the same kind of value, or numbers of any kind. */
bool names_agree(const struct named_column *a, const struct named_column *b);
/* Such as "lists of text". */
const char *names_describe(const struct named_column *column);

/* The error for a list in a column that `refuses_lists`. */
MUST_USE enum status names_refuse_lists(const struct named_column *column, struct error *err);
