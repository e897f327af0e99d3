/* sum_columns.h: the second stage of a long sum. */
#pragma once

#include "trainer/device/cuda/launch.h"

/* A column of terms[count][threads]. */
static __global__ void sum_columns(size_t threads, const float *terms, size_t count, float divisor,
                                   float *sums, size_t step)
{
    THREAD(column);
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += terms[i * threads + column];
    }
    sums[column * step] = sum / divisor;
}
