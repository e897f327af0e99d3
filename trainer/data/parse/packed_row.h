/* packed_row.h: a row of typed columns as one record, which needs no search to be split. It exists
 * only in memory. Any thread.
 *
 *   a uint64_t for each of the layout's prepared ids
 *   a float for each of its prepared numbers
 *   the text of each cell, and one byte after it
 *   where each cell starts, and where one more would: 16 bits each, or 32 in a long record */
#pragma once

#include "trainer/data/parse/column_layout.h"

static inline size_t packed_row_prepared_bytes(const struct layout *layout)
{
    return layout->prepared_ids * sizeof(uint64_t) + layout->prepared_numbers * sizeof(float);
}

/* Appends the last part. `starts` has `count` items, and room for another. */
void packed_row_end(struct buffer *row, uint32_t *starts, size_t count);

/* For a layout's `split`. */
MUST_USE enum status packed_row_split(const struct layout *layout, struct bytes row,
                                      struct cells *cells, struct error *err);
