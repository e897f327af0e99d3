/* scaled_batch.h: a batch with its rows' weights in a unit, as weight_unit.h describes, and its
 * labels in the units of their scales. One thread at a time. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/batch.h"
#include "trainer/job/features.h"

/* Starts as {0}, and keeps its memory from one batch to the next. */
struct scaled_batch {
    struct batch batch; /* Shares all but the weights and labels with the original. */
    double unit;
    struct buffer weights, labels, scores;
};

MUST_USE enum status scaled_batch_set(struct scaled_batch *scaled, const struct batch *batch,
                                      double unit, struct error *err);
/* Whether any head's output is in other units than its label. Only then do the next two apply. */
bool labels_are_scaled(const struct features *features);
/* Call it after scaled_batch_set. */
MUST_USE enum status scaled_batch_scale_labels(struct scaled_batch *scaled,
                                               const struct features *features, struct error *err);
/* The model's `outputs` in the label's units, valid until the next call. NULL if out of memory. */
const float *scaled_batch_scores(struct scaled_batch *scaled, const struct features *features,
                                 const float *outputs);
void scaled_batch_fini(struct scaled_batch *scaled);
