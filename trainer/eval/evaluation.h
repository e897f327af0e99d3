/* evaluation.h: how well a model does on a dataset. Every measure is exact, over all rows, and
 * counts each row once, whatever its weight in training. */
#pragma once

#include "trainer/model/scorer.h"

enum measure {
    MEASURE_AUC,
    MEASURE_LOGLOSS,
    MEASURE_RMSE,
    MEASURE_CALIBRATION,
    MEASURE_GROUP_AUC,
    MEASURE_COUNT
};

struct evaluation {
    bool is_set;
    uint64_t step; /* Of the model; the caller's to set. */
    uint64_t rows;
    bool has[MEASURE_COUNT];      /* Which ones this job takes. */
    double values[MEASURE_COUNT]; /* NAN where undefined. */
};

/* As JSON and TensorBoard name it. */
const char *measure_name(enum measure measure);

/* The dataset keeps the job's `train.eval_group` column, if it names one. */
MUST_USE enum status evaluation_run(const struct scorer *scorer, const struct dataset *dataset,
                                    struct evaluation *evaluation, struct error *err);
