/* head_measures.h: what is measured of one of a model's heads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum measure {
    MEASURE_AUC,
    MEASURE_LOGLOSS,
    MEASURE_RMSE,
    MEASURE_CALIBRATION,
    MEASURE_GROUP_AUC,
    /* Of the best constant score for these rows, which is their mean label. */
    MEASURE_CONSTANT_LOGLOSS,
    MEASURE_CONSTANT_RMSE,
    MEASURE_RECALL_AT_10,
    MEASURE_NDCG_AT_10,
    MEASURE_RECALL_AT_50,
    MEASURE_NDCG_AT_50,
    MEASURE_COUNT
};

struct head_measures {
    const char *label;            /* Its name, if the model has several. It borrows from the job. */
    uint64_t rows;                /* That have the label. */
    bool has[MEASURE_COUNT];      /* Which ones this head takes. */
    double values[MEASURE_COUNT]; /* NAN where undefined. */
};

/* As JSON and TensorBoard name it. */
const char *measure_name(enum measure measure);
/* As a sentence does. */
const char *measure_title(enum measure measure);
/* Whether it is a loss of the model's, so that lower is better. */
bool measure_is_loss(enum measure measure);

/* By how much it has got worse. */
double measure_decline(enum measure measure, double before, double after);

/* The head's own loss: MEASURE_LOGLOSS or MEASURE_RMSE. */
enum measure head_loss(const struct head_measures *head);
/* That loss, of the best constant score. */
double head_constant_loss(const struct head_measures *head);
