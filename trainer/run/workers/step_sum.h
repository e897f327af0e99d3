/* step_sum.h: the one send that a trainer makes in a sync step on GPUs. One thread at a time, while
 * the other workers wait. */
#pragma once

#include "common/table/tree_sum.h"
#include "trainer/run/workers/device_worker.h"

/* Starts as {0}. */
struct step_sum {
    struct tree_sum tables[TABLES_MAX];
};

/* The unit of the send's weight and gradients, as in weight_unit.h. */
double step_sum_unit(const struct worker_pool *pool, size_t slot);

/* Sums the row gradients of the workers' batches[slot] in thread order, and starts sending them
 * through `push`, with the summed dense gradient, in the send's unit, unless that is NULL. */
MUST_USE enum status step_sum_send(struct step_sum *sum, const struct worker_pool *pool,
                                   size_t slot, const float *dense, struct transfer *push,
                                   struct error *err);
void step_sum_fini(struct step_sum *sum);
