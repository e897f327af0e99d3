/* vector_output.h: the files of `trainer embed`, which its --help describes. They appear
 * whole or not at all. One thread at a time. */
#pragma once

#include "common/base/atomic_file.h"
#include "trainer/cli/kept_columns.h"

enum vector_format {
    VECTORS_TSV,
    VECTORS_PARQUET,
    VECTORS_NPY
};

struct vector_output {
    enum vector_format format;
    size_t kept_count, columns;
    uint64_t rows;
    struct atomic_file file, ids_file;
    bool is_open, has_ids_file;
    struct parquet_writer *parquet;
    struct parquet_column *parquet_columns;
    struct buffer bytes, ids_text;
};

/* By the name's extension. NULL is standard output. */
MUST_USE enum status vector_format_of(const char *path, enum vector_format *format,
                                      struct error *err);
/* Where the kept columns of the array at `path` go. False if that name is too long. */
MUST_USE bool vector_ids_path(const char *path, char ids_path[PATH_MAX]);

/* `kept` are the dataset's kept columns. Close the output afterwards, whatever the result. */
MUST_USE enum status vector_output_open(struct vector_output *output, const char *path,
                                        const struct dataset *dataset,
                                        const struct conf_strings *kept, size_t columns,
                                        struct error *err);
/* vectors: [the batch's rows][columns] */
MUST_USE enum status vector_output_add(struct vector_output *output, const struct batch *batch,
                                       const float *vectors, struct error *err);
/* Puts the files in place if `status` is STATUS_OK, and returns the outcome. */
MUST_USE enum status vector_output_close(struct vector_output *output, enum status status,
                                         struct error *err);
