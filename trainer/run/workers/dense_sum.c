#include "trainer/run/workers/dense_sum.h"

#include <stdlib.h>

enum status dense_sum_keep(struct dense_sum *sum, struct error *err)
{
    if (sum->count == 0) {
        return STATUS_OK;
    }
    struct tree_term *last = &sum->terms[sum->count - 1];
    float **own = &sum->buffers[sum->count - 1];
    if (last->values == NULL || last->values == *own) {
        return STATUS_OK;
    }
    if (*own == NULL && (*own = memory_aligned(sum->floats, sizeof(float))) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    last->values = memcpy(*own, last->values, sum->floats * sizeof(float));
    return STATUS_OK;
}

static void add_floats(float *restrict sum, const float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sum[i] += values[i];
    }
}

static void join_last_two(struct dense_sum *sum)
{
    size_t right = --sum->count;
    size_t left = right - 1;
    const float *values = sum->terms[right].values;
    sum->spans[left] *= 2;
    if (sum->terms[left].values == NULL) {
        float *spare = sum->buffers[left];
        sum->buffers[left] = sum->buffers[right];
        sum->buffers[right] = spare;
        sum->terms[left].values = values;
    } else if (values != NULL) {
        add_floats(sum->buffers[left], values, sum->floats);
    }
}

void dense_sum_add(struct dense_sum *sum, size_t leaf, const float *gradient)
{
    ASSERT(sum->count < DENSE_SUMS_MAX);
    sum->terms[sum->count] = (struct tree_term){.values = gradient, .leaf = (uint32_t)leaf};
    sum->spans[sum->count++] = 1;
    while (sum->count > 1 && sum->spans[sum->count - 2] == sum->spans[sum->count - 1] &&
           sum->terms[sum->count - 2].leaf % (2 * sum->spans[sum->count - 1]) == 0) {
        join_last_two(sum);
    }
}

void dense_sum_fini(struct dense_sum *sum)
{
    for (size_t i = 0; i < DENSE_SUMS_MAX; i++) {
        free(sum->buffers[i]);
    }
}
