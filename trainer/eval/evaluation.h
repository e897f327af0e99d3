/* evaluation.h: how well a model does on a dataset. Every measure is exact, over all rows, and
 * counts each row by its weight, where it has one. */
#pragma once

#include "trainer/model/scorer.h"

enum measure {
    MEASURE_AUC,
    MEASURE_LOGLOSS,
    MEASURE_RMSE,
    MEASURE_CALIBRATION,
    MEASURE_GROUP_AUC,
    /* Of the best constant score for these rows, which is their mean label. */
    MEASURE_CONSTANT_LOGLOSS,
    MEASURE_CONSTANT_RMSE,
    MEASURE_COUNT
};

/* Starts as {0}. */
struct evaluation {
    bool is_set;
    uint64_t step; /* Of the model; the caller's to set. */
    uint64_t rows;
    bool has[MEASURE_COUNT];      /* Which ones this job takes. */
    double values[MEASURE_COUNT]; /* NAN where undefined. */
    struct skew_report skew;
};

/* As JSON and TensorBoard name it. */
const char *measure_name(enum measure measure);
/* As a sentence does. */
const char *measure_title(enum measure measure);
/* Whether it is a loss of the model's, so that lower is better. */
bool measure_is_loss(enum measure measure);

/* The dataset keeps the job's `train.eval_group` column, if it names one. Only a success replaces
 * what `evaluation` held. */
MUST_USE enum status evaluation_run(const struct scorer *scorer, const struct dataset *dataset,
                                    struct evaluation *evaluation, struct error *err);
/* Logs a warning if a constant score has a lower loss than the model. */
void evaluation_warn_if_constant_wins(const struct evaluation *evaluation, const struct job *job);

/* Replaces what `target` held. Without memory for them, it has no unseen shares. */
void evaluation_copy(struct evaluation *target, const struct evaluation *source);
void evaluation_fini(struct evaluation *evaluation);
