/* writer.h: writes rows of texts, floats and lists of floats as a Parquet file. One thread at a
 * time. */
#pragma once

#include "common/base/memory.h"
#include "trainer/data/arrow/arrow_plugin.h"

struct parquet_column {
    const char *name;
    /* In Arrow's notation. Its values are given as text, and are parsed as this type. NULL for a
     * column that is given floats. */
    const char *type;
    bool is_list; /* Of floats. */
};

struct parquet_writer;

/* `path` is for messages. It and the columns must outlive the writer. */
MUST_USE enum status parquet_writer_open(const char *path, int fd,
                                         const struct parquet_column *columns, size_t count,
                                         struct parquet_writer **out, struct error *err);
/* Ends the file if `status` is STATUS_OK, and returns the outcome. `writer` may be NULL. */
MUST_USE enum status parquet_writer_close(struct parquet_writer *writer, enum status status,
                                          struct error *err);

/* Give each column one value, and then end the row. Empty text and NaN are nulls. */
void parquet_writer_text(struct parquet_writer *writer, size_t column, struct bytes text);
void parquet_writer_float(struct parquet_writer *writer, size_t column, float value);
/* A list of no floats is a null. */
void parquet_writer_floats(struct parquet_writer *writer, size_t column, const float *values,
                           size_t count);
MUST_USE enum status parquet_writer_end_row(struct parquet_writer *writer, struct error *err);
