/* value_text.h: an Arrow value as the text that a cell would hold, so that it means what that text
 * means. Any thread. */
#pragma once

#include "trainer/data/arrow/arrow_schema.h"

enum {
    VALUE_TEXT_BYTES_MAX = 192
};

/* The value at `at` in the buffers of `values`, which is the column's leaf or else its dictionary.
 * A null has no bytes. The result lies in `room` or in the array. */
struct bytes arrow_value_text(const struct arrow_column *column, const struct ArrowArray *values,
                              int64_t at, char room[VALUE_TEXT_BYTES_MAX]);
/* Such a value of TYPE_FLOAT that is not null. */
double arrow_value_real(const struct arrow_column *column, const struct ArrowArray *values,
                        int64_t at);

/* Appends the column's cell in a row of the batch. A list is written as a JSON array, but is cut
 * short once `out` is past `limit`. False for an index that its dictionary lacks. */
MUST_USE bool arrow_append_cell(const struct arrow_column *column, const struct ArrowArray *batch,
                                int64_t row, size_t limit, struct buffer *out);
