/* measures.h: AUC and logloss. One thread at a time for each object. */
#pragma once

#include "common/base/memory.h"

/* Exact, at 4 bytes a row. No result depends on the order of adds and merges. Starts as {0}. */
struct metrics {
    struct buffer scores[2]; /* For each label, its rows' logits as keys that sort as integers. */
    uint64_t rows;
};

/* Returns false, and adds nothing, if out of memory. A label is 0 or 1. */
MUST_USE bool metrics_add(struct metrics *metrics, const float *logits, const float *labels,
                          size_t rows);

/* Both sort the rows in place, and are NAN if there are no rows or a logit is NaN. The AUC counts
 * a tie as half, and is NAN with one class too. */
double metrics_auc(struct metrics *metrics);
double metrics_logloss(struct metrics *metrics);

void metrics_fini(struct metrics *metrics);

enum {
    AUC_HISTOGRAM_BINS = 1024
};

/* An approximate AUC in a fixed size, for showing progress. Starts as {0}. */
struct auc_histogram {
    uint64_t counts[2][AUC_HISTOGRAM_BINS]; /* By label, then by score. */
};

/* `scores` are probabilities. */
void auc_histogram_add(struct auc_histogram *histogram, const float *scores, const float *labels,
                       size_t rows);
/* NAN with one class or no rows. */
double auc_histogram_value(const struct auc_histogram *histogram);
