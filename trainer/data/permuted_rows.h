/* permuted_rows.h: a sample of a dataset as batches, in which each row has some of its inputs from
 * another row. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/job/batch.h"

#include <stdatomic.h>

enum {
    PERMUTED_ROWS_MAX = 100000,
    PERMUTED_BYTES_MAX = 128 << 20
};

struct permuted_rows;

/* Reads the dataset through, and passes over wrong rows. Both it and `features` must outlive the
 * result. */
MUST_USE enum status permuted_rows_create(const struct dataset *dataset,
                                          const struct features *features, size_t threads,
                                          size_t batch_size, const atomic_bool *stop,
                                          struct permuted_rows **out, struct error *err);
void permuted_rows_destroy(struct permuted_rows *rows);
size_t permuted_rows_count(const struct permuted_rows *rows);

/* Starts a pass. `is_permuted` has the dense columns and then the fields, and stays in use. Each
 * pass has the same rows in the same order, and pairs them alike. */
void permuted_rows_start(struct permuted_rows *rows, const bool *is_permuted);
/* As feed_next: all threads get as many batches, and then STATUS_END. */
MUST_USE enum status permuted_rows_next(struct permuted_rows *rows, size_t thread,
                                        struct batch *batch, struct error *err);
