/* sum_columns.h: the second stage of a long sum. */
#pragma once

#include "trainer/device/cuda/launch.h"

/* The sum of one column of one part goes to sums[part * part_step + column * column_step]. */
struct column_sums {
    size_t count, columns; /* The terms are [parts][count][columns]. */
    size_t part_step, column_step;
};

/* An element of [parts][columns]. With `means_of`, a sum is divided by its slice's rows. */
static __global__ void sum_columns(size_t threads, const float *terms, column_sums shape,
                                   const gpu_slice *means_of, float *sums)
{
    THREAD(i);
    size_t part = i / shape.columns, column = i % shape.columns;
    float sum = 0;
    for (size_t term = part * shape.count; term < (part + 1) * shape.count; term++) {
        sum += terms[term * shape.columns + column];
    }
    sums[part * shape.part_step + column * shape.column_step] =
        means_of == nullptr ? sum : sum / (float)means_of[part].rows;
}
