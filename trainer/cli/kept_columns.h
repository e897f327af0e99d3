/* kept_columns.h: the columns of --keep, which go before each row's results. One thread at a time.
 */
#pragma once

#include "trainer/data/arrow/writer.h"
#include "trainer/data/dataset.h"
#include "trainer/job/batch.h"

/* In any letter case. NULL, which is standard output, has none. */
bool output_has_extension(const char *path, const char *extension);

/* Appends the first `count` of them, with a tab after each. A row stays on one line. */
void kept_append_text(struct buffer *text, const struct batch *batch, size_t row, size_t count);

/* Fills the first `kept->count` of the `count` columns. The caller has filled the others, and no
 * name may come twice. `path` is for messages. */
MUST_USE enum status kept_describe(const struct conf_strings *kept, const struct dataset *dataset,
                                   const char *path, struct parquet_column *columns, size_t count,
                                   struct error *err);
void kept_write_parquet(struct parquet_writer *writer, const struct batch *batch, size_t row,
                        size_t count);
