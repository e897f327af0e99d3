/* row_arrays.h: turns a table's stream of rows into flat arrays in files, one for each part of a
 * row, in a single pass. */
#pragma once

#include "common/base/atomic_file.h"
#include "trainer/model/model_reader.h"

struct row_array {
    size_t start, size; /* The bytes of each struct row that it takes. */
    const struct atomic_file *output;
    uint64_t offset; /* Where it starts in the output; afterwards, where it ends. */
};

static inline struct row_array row_array_of_ids(const struct atomic_file *output, uint64_t offset)
{
    return (struct row_array){offsetof(struct row, id), sizeof(uint64_t), output, offset};
}

static inline struct row_array
row_array_of_weights(size_t first, size_t count, const struct atomic_file *output, uint64_t offset)
{
    return (struct row_array){offsetof(struct row, values) + first * sizeof(float),
                              count * sizeof(float), output, offset};
}

MUST_USE enum status row_arrays_write(struct model_reader *reader, size_t table,
                                      struct row_array *arrays, size_t count, struct error *err);
