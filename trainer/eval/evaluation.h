/* evaluation.h: how well a model does on a dataset. */
#pragma once

#include "trainer/eval/breakdown.h"
#include "trainer/model/scorer.h"

/* Starts as {0}. */
struct evaluation {
    bool is_set;
    uint64_t step; /* Of the model; the caller's to set. */
    uint64_t rows;
    size_t head_count;
    struct head_measures heads[JOB_LABELS_MAX];
    struct skew_report skew;
};

/* The dataset keeps the job's `train.eval_group` column, if it names one. Only a success replaces
 * what `evaluation` held. */
MUST_USE enum status evaluation_run(const struct scorer *scorer, const struct dataset *dataset,
                                    struct evaluation *evaluation, struct error *err);
/* The same pass fills and finishes `breakdown` too, unless that is NULL. */
MUST_USE enum status evaluation_run_by(const struct scorer *scorer, const struct dataset *dataset,
                                       struct breakdown *breakdown, struct evaluation *evaluation,
                                       struct error *err);
/* Logs a warning for each head on which a constant score has a lower loss than the model. */
void evaluation_warn_if_constant_wins(const struct evaluation *evaluation, const struct job *job);

/* What early stopping goes by: higher is better. NAN if it is undefined. */
double evaluation_merit(const struct evaluation *evaluation, const struct job *job);
/* For a sentence. */
const char *evaluation_merit_name(const struct evaluation *evaluation, const struct job *job);

/* Replaces what `target` held. Without memory for them, it has no unseen shares. */
void evaluation_copy(struct evaluation *target, const struct evaluation *source);
void evaluation_fini(struct evaluation *evaluation);
