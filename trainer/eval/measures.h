/* measures.h: AUC and logloss. A label is a rate from 0 to 1: a row counts as weight * label
 * positives, and the rest of its weight as negatives. One thread at a time for each object. */
#pragma once

#include "common/base/memory.h"

/* The AUC of rows that are added from the lowest score up. Starts as {0}. */
struct auc_sum {
    double positives, negatives, ordered_pairs;
};

/* All the rows that have one score. */
void auc_sum_add(struct auc_sum *sum, double positives, double negatives);
/* A tie counts half. NAN with one class or no rows. */
double auc_sum_value(const struct auc_sum *sum);

/* Exact, at 4 bytes a row, or 12 for one with a weight or a rate. No result depends on the order of
 * adds. Starts as {0}. */
struct metrics {
    struct buffer scores[2]; /* For each label, its rows' logits as keys that sort as integers. */
    struct buffer weighted;  /* The other rows. */
};

/* `weights` is NULL if all are 1. Returns false if out of memory. */
MUST_USE bool metrics_add(struct metrics *metrics, const float *logits, const float *labels,
                          const float *weights, size_t rows);

/* Both sort the rows in place, and are NAN if no row has weight or a logit is NaN. */
double metrics_auc(struct metrics *metrics);
double metrics_logloss(struct metrics *metrics);

void metrics_fini(struct metrics *metrics);

enum {
    AUC_HISTOGRAM_BINS = 1024
};

/* An approximate AUC in a fixed size, for showing progress. Starts as {0}. */
struct auc_histogram {
    double weights[2][AUC_HISTOGRAM_BINS]; /* By label, then by score. */
};

/* `scores` are probabilities. They and the labels lie `stride` apart, and a NAN label leaves its
 * row out. */
void auc_histogram_add(struct auc_histogram *histogram, const float *scores, const float *labels,
                       size_t stride, const float *weights, size_t rows);
/* NAN with one class or no rows. */
double auc_histogram_value(const struct auc_histogram *histogram);
