/* scaled_batch.h: a batch with its rows' weights in a unit, as weight_unit.h describes, and its
 * labels in the unit of model.label_scale. One thread at a time. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/batch.h"
#include "trainer/job/job.h"

/* Starts as {0}, and keeps its memory from one batch to the next. */
struct scaled_batch {
    struct batch batch; /* Shares all but the weights and labels with the original. */
    double unit;
    struct buffer weights, labels, scores;
};

/* The sum of the rows' weights. */
double batch_weight(const struct batch *batch);

MUST_USE enum status scaled_batch_set(struct scaled_batch *scaled, const struct batch *batch,
                                      double unit, struct error *err);
/* Whether the model's output is in other units than the label. Only then do the next two apply. */
bool label_is_scaled(const struct job_model *model);
/* Call it after scaled_batch_set. */
MUST_USE enum status scaled_batch_scale_labels(struct scaled_batch *scaled,
                                               const struct job_model *model, struct error *err);
/* The model's `outputs` in the label's units, valid until the next call. NULL if out of memory. */
const float *scaled_batch_scores(struct scaled_batch *scaled, const struct job_model *model,
                                 const float *outputs);
void scaled_batch_fini(struct scaled_batch *scaled);
