#include "trainer/eval/measures.h"

#include <math.h>
#include <string.h>

#define SIGN_BIT UINT32_C(0x80000000)

enum {
    DIGIT_BITS = 8,
    DIGIT_COUNT = 1 << DIGIT_BITS,
    INSERTION_SORT_MAX = 48
};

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

static bool make_room(struct buffer *scores, size_t bytes)
{
    return buffer_reserve(scores, scores->size + bytes);
}

bool metrics_add(struct metrics *metrics, const float *logits, const float *labels, size_t rows)
{
    size_t bytes = rows * sizeof(uint32_t);
    if (!make_room(&metrics->scores[0], bytes) || !make_room(&metrics->scores[1], bytes)) {
        return false;
    }
    for (size_t row = 0; row < rows; row++) {
        uint32_t key = key_of(logits[row]);
        buffer_append(&metrics->scores[labels[row] > 0.5F], &key, sizeof key);
    }
    metrics->rows += rows;
    return true;
}

double metrics_auc(struct metrics *metrics)
{
    size_t negatives;
    size_t positives;
    const uint32_t *negative = sorted_keys(&metrics->scores[0], &negatives);
    const uint32_t *positive = sorted_keys(&metrics->scores[1], &positives);
    if (negatives == 0 || positives == 0 || negative[negatives - 1] == UINT32_MAX ||
        positive[positives - 1] == UINT32_MAX) {
        return NAN;
    }
    /* Each positive beats the negatives below it twice and ties once, in halves of a pair. */
    unsigned __int128 halves = 0;
    size_t below = 0;
    size_t not_above = 0;
    for (size_t i = 0; i < positives; i++) {
        while (below < negatives && negative[below] < positive[i]) {
            below++;
        }
        while (not_above < negatives && negative[not_above] <= positive[i]) {
            not_above++;
        }
        halves += below + not_above;
    }
    return (double)halves / (2 * (double)positives * (double)negatives);
}

double metrics_logloss(struct metrics *metrics)
{
    double sum = 0;
    for (size_t label = 0; label < 2; label++) {
        size_t count;
        const uint32_t *keys = sorted_keys(&metrics->scores[label], &count);
        for (size_t i = 0; i < count; i++) {
            double error = label == 1 ? -logit_of(keys[i]) : logit_of(keys[i]);
            sum += (error > 0 ? error : 0) + log1p(exp(-fabs(error)));
        }
    }
    return metrics->rows > 0 ? sum / (double)metrics->rows : NAN;
}

void metrics_fini(struct metrics *metrics)
{
    buffer_fini(&metrics->scores[0]);
    buffer_fini(&metrics->scores[1]);
    metrics->rows = 0;
}

void auc_histogram_add(struct auc_histogram *histogram, const float *scores, const float *labels,
                       size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        /* Click rates are often tiny, and the root gives small scores more of the bins. */
        float place = sqrtf(scores[row]) * (float)AUC_HISTOGRAM_BINS;
        place = place > 0 ? MIN_OF(place, (float)AUC_HISTOGRAM_BINS - 1.0F) : 0;
        histogram->counts[labels[row] > 0.5F][(int)place]++;
    }
}

double auc_histogram_value(const struct auc_histogram *histogram)
{
    double negatives = 0;
    double positives = 0;
    double pairs = 0;
    for (size_t bin = 0; bin < AUC_HISTOGRAM_BINS; bin++) {
        double tied = (double)histogram->counts[0][bin];
        pairs += (double)histogram->counts[1][bin] * (negatives + tied / 2);
        positives += (double)histogram->counts[1][bin];
        negatives += tied;
    }
    return negatives > 0 && positives > 0 ? pairs / (positives * negatives) : NAN;
}
