/* onnx_table.h: a lookup table made of standard ONNX ops, with a cost that does not grow with its
 * rows. An id's bucket is the id modulo a prime. The index lists the ids bucket by bucket, so a
 * lookup compares one short run of them. An id that is not there gets a last row, of zeros. */
#pragma once

#include "common/base/atomic_file.h"
#include "trainer/graph/core/onnx_writer.h"
#include "trainer/model/model_reader.h"

/* The file that the tables' arrays are streamed into. */
struct onnx_data {
    struct atomic_file output;
    uint64_t size;
    const char *name; /* As the model refers to it. NULL copies the arrays into the model. */
};

/* The names of its constants. */
struct onnx_table {
    const char *weights;     /* [rows + 1][width] */
    const char *starts;      /* [buckets]: each one's first place in the next two. */
    const char *ids, *rows;  /* [rows + 1] */
    const char *prime, *end; /* The counts of buckets and of rows. */
    const char *steps;       /* 0, 1, ..., as many as the fullest bucket has ids. */
    const char *no_step;     /* The count of those. */
};

/* About what a table adds to the data. */
uint64_t onnx_table_bytes(const struct model_reader *reader, size_t table);

MUST_USE enum status onnx_table_write(struct onnx *onnx, struct onnx_data *data,
                                      struct model_reader *reader, size_t table,
                                      struct onnx_table *out, struct error *err);
/* From ids of shape [a][b] to their rows, [a][b][width]. */
const char *onnx_table_lookup(struct onnx *onnx, const struct onnx_table *table, const char *ids);
