#include "trainer/eval/measures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SIGN_BIT UINT32_C(0x80000000)

enum {
    DIGIT_BITS = 8,
    DIGIT_COUNT = 1 << DIGIT_BITS,
    INSERTION_SORT_MAX = 48
};

struct weighted_row {
    uint32_t key;
    float label, weight;
};

void auc_sum_add(struct auc_sum *sum, double positives, double negatives)
{
    sum->ordered_pairs += positives * (sum->negatives + negatives / 2);
    sum->positives += positives;
    sum->negatives += negatives;
}

double auc_sum_value(const struct auc_sum *sum)
{
    double pairs = sum->positives * sum->negatives;
    return pairs > 0 ? sum->ordered_pairs / pairs : NAN;
}

/* Keys are ordered as their logits are, with every NaN last. */
static uint32_t key_of(float logit)
{
    if (isnan(logit)) {
        return UINT32_MAX;
    }
    logit += 0.0F; /* Turns -0 into 0, with which it ties. */
    uint32_t bits;
    memcpy(&bits, &logit, sizeof bits);
    return (bits & SIGN_BIT) != 0 ? ~bits : bits | SIGN_BIT;
}

static float logit_of(uint32_t key)
{
    uint32_t bits = (key & SIGN_BIT) != 0 ? key & ~SIGN_BIT : ~key;
    float logit;
    memcpy(&logit, &bits, sizeof logit);
    return logit;
}

static void insertion_sort(uint32_t *keys, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        uint32_t key = keys[i];
        size_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
        }
        keys[at] = key;
    }
}

/* In place, from the digit at `shift` down, so that a large eval set needs no second copy. */
static void radix_sort(uint32_t *keys, size_t count, unsigned shift)
{
    if (count <= INSERTION_SORT_MAX) {
        insertion_sort(keys, count);
        return;
    }
    size_t next[DIGIT_COUNT];
    size_t end[DIGIT_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        end[(keys[i] >> shift) % DIGIT_COUNT]++;
    }
    for (size_t digit = 0, start = 0; digit < DIGIT_COUNT; start = end[digit++]) {
        next[digit] = start;
        end[digit] += start;
    }
    for (size_t digit = 0, start = 0; digit < DIGIT_COUNT; start = end[digit++]) {
        while (next[digit] < end[digit]) {
            uint32_t key = keys[next[digit]];
            size_t home = next[(key >> shift) % DIGIT_COUNT]++;
            if (digit != (key >> shift) % DIGIT_COUNT) {
                keys[next[digit]] = keys[home];
                keys[home] = key;
            }
        }
        if (shift > 0) {
            radix_sort(keys + start, end[digit] - start, shift - DIGIT_BITS);
        }
    }
}

static const uint32_t *sorted_keys(struct buffer *scores, size_t *count)
{
    uint32_t *keys = (uint32_t *)scores->data;
    *count = scores->size / sizeof *keys;
    for (size_t i = 1; i < *count; i++) {
        if (keys[i - 1] > keys[i]) {
            radix_sort(keys, *count, 32 - DIGIT_BITS);
            break;
        }
    }
    return keys;
}

static int compare_weighted(const void *a, const void *b)
{
    const struct weighted_row *left = a;
    const struct weighted_row *right = b;
    if (left->key != right->key) {
        return left->key < right->key ? -1 : 1;
    }
    /* Any fixed order of ties gives fixed sums. */
    if (left->label != right->label) {
        return left->label < right->label ? -1 : 1;
    }
    return (left->weight > right->weight) - (left->weight < right->weight);
}

static const struct weighted_row *sorted_rows(struct buffer *weighted, size_t *count)
{
    struct weighted_row *rows = (struct weighted_row *)weighted->data;
    *count = weighted->size / sizeof *rows;
    for (size_t i = 1; i < *count; i++) {
        if (compare_weighted(&rows[i - 1], &rows[i]) > 0) {
            qsort(rows, *count, sizeof *rows, compare_weighted);
            break;
        }
    }
    return rows;
}

bool metrics_add(struct metrics *metrics, const float *logits, const float *labels,
                 const float *weights, size_t rows)
{
    for (size_t i = 0; i < rows; i++) {
        struct weighted_row row = {key_of(logits[i]), labels[i], weights == NULL ? 1 : weights[i]};
        if (row.weight == 1 && (row.label == 0 || row.label == 1)) {
            buffer_append(&metrics->scores[row.label == 1], &row.key, sizeof row.key);
        } else if (row.weight > 0) {
            buffer_append(&metrics->weighted, &row, sizeof row);
        }
    }
    return !metrics->scores[0].failed && !metrics->scores[1].failed && !metrics->weighted.failed;
}

/* What is left of a metrics' three sorted lists. */
struct sorted_lists {
    const uint32_t *keys[2];
    size_t key_counts[2];
    const struct weighted_row *rows;
    size_t row_count;
};

/* The rows that have one score. */
struct tie {
    uint32_t key;
    double weights[2]; /* By label. */
};

static struct sorted_lists sort_lists(struct metrics *metrics)
{
    struct sorted_lists lists;
    for (size_t label = 0; label < 2; label++) {
        lists.keys[label] = sorted_keys(&metrics->scores[label], &lists.key_counts[label]);
    }
    lists.rows = sorted_rows(&metrics->weighted, &lists.row_count);
    return lists;
}

/* Takes the rows with the lowest score. False if none are left. */
static bool take_tie(struct sorted_lists *lists, struct tie *tie)
{
    *tie = (struct tie){.key = lists->row_count > 0 ? lists->rows->key : UINT32_MAX};
    for (size_t label = 0; label < 2; label++) {
        if (lists->key_counts[label] > 0) {
            tie->key = MIN_OF(tie->key, *lists->keys[label]);
        }
    }
    for (size_t label = 0; label < 2; label++) {
        for (; lists->key_counts[label] > 0 && *lists->keys[label] == tie->key;
             lists->key_counts[label]--, lists->keys[label]++) {
            tie->weights[label]++;
        }
    }
    for (; lists->row_count > 0 && lists->rows->key == tie->key;
         lists->row_count--, lists->rows++) {
        double label = lists->rows->label;
        tie->weights[0] += lists->rows->weight * (1 - label);
        tie->weights[1] += lists->rows->weight * label;
    }
    return tie->weights[0] + tie->weights[1] > 0;
}

double metrics_auc(struct metrics *metrics)
{
    struct sorted_lists lists = sort_lists(metrics);
    struct auc_sum sum = {0};
    for (struct tie tie; take_tie(&lists, &tie);) {
        if (tie.key == UINT32_MAX) {
            return NAN;
        }
        auc_sum_add(&sum, tie.weights[1], tie.weights[0]);
    }
    return auc_sum_value(&sum);
}

double metrics_logloss(struct metrics *metrics)
{
    struct sorted_lists lists = sort_lists(metrics);
    double sum = 0;
    double weight = 0;
    for (struct tie tie; take_tie(&lists, &tie);) {
        double logit = logit_of(tie.key);
        double tied = tie.weights[0] + tie.weights[1];
        double wrong = tie.weights[logit < 0]; /* Tested, since a logit may be infinite. */
        sum += tied * log1p(exp(-fabs(logit))) + (wrong > 0 ? wrong * fabs(logit) : 0);
        weight += tied;
    }
    return weight > 0 ? sum / weight : NAN;
}

void metrics_fini(struct metrics *metrics)
{
    buffer_fini(&metrics->scores[0]);
    buffer_fini(&metrics->scores[1]);
    buffer_fini(&metrics->weighted);
}

void auc_histogram_add(struct auc_histogram *histogram, const float *scores, const float *labels,
                       size_t stride, const float *weights, size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        float label = labels[row * stride];
        if (isnan(label)) {
            continue;
        }
        /* Click rates are often tiny, and the root gives small scores more of the bins. */
        float place = sqrtf(scores[row * stride]) * (float)AUC_HISTOGRAM_BINS;
        place = place > 0 ? MIN_OF(place, (float)AUC_HISTOGRAM_BINS - 1.0F) : 0;
        double weight = weights == NULL ? 1 : weights[row];
        histogram->weights[0][(int)place] += weight * (1 - label);
        histogram->weights[1][(int)place] += weight * label;
    }
}

double auc_histogram_value(const struct auc_histogram *histogram)
{
    struct auc_sum sum = {0};
    for (size_t bin = 0; bin < AUC_HISTOGRAM_BINS; bin++) {
        auc_sum_add(&sum, histogram->weights[1][bin], histogram->weights[0][bin]);
    }
    return auc_sum_value(&sum);
}
