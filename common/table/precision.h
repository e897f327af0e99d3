/* precision.h: weights in 16 bits. The arithmetic is exact, so every CPU gives the same bits. Any
 * thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The numbers are stored in checkpoints: add to the end, and never renumber. */
enum precision {
    PRECISION_FP32,
    PRECISION_FP16,
    PRECISION_BF16,
    PRECISION_COUNT
};

/* Both take PRECISION_FP16 or PRECISION_BF16, as a table's spec holds it. */

/* Rounds each value up or down, with chances that leave its mean as it was, so that updates smaller
 * than the last bit still add up. The draws depend on `key` and the position alone. A value that
 * fits is kept, and one that is too large becomes the largest. */
void precision_narrow(uint64_t precision, const float *values, size_t count, uint64_t key,
                      uint16_t *out);
void precision_widen(uint64_t precision, const uint16_t *values, size_t count, float *out);
