/* dense_row.h: moves the dense parameters and their optimizer's state between the shards, which
 * hold them in blocks, and the one long row that resident replicas take. One thread at a time. */
#pragma once

#include "trainer/store/transfer.h"

struct dense_row {
    float *values;
    float *plane; /* One value for each float of a table's blocks. */
    struct transfer transfer;
};

/* dense_row_fini is safe after a failure, and on a zeroed row. */
MUST_USE enum status dense_row_init(struct dense_row *row, const struct store *store,
                                    struct error *err);
void dense_row_fini(struct dense_row *row);

MUST_USE enum status dense_row_fetch(struct dense_row *row, struct error *err);
/* The shards stage it, and take it in with the step. */
MUST_USE enum status dense_row_send(struct dense_row *row, struct error *err);
/* Puts it into embedded tables at once, as of `step`. */
MUST_USE enum status dense_row_write(struct dense_row *row, uint64_t step, struct error *err);
