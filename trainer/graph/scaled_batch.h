/* scaled_batch.h: a batch with its rows' weights in a unit, as weight_unit.h describes. One thread
 * at a time. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/batch.h"

/* Starts as {0}, and keeps its memory from one batch to the next. */
struct scaled_batch {
    struct batch batch; /* Shares all but the weights with the original. */
    double unit;
    struct buffer weights;
};

/* The sum of the rows' weights. */
double batch_weight(const struct batch *batch);

MUST_USE enum status scaled_batch_set(struct scaled_batch *scaled, const struct batch *batch,
                                      double unit, struct error *err);
void scaled_batch_fini(struct scaled_batch *scaled);
