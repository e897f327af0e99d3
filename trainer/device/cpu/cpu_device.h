/* cpu_device.h: what the files of the CPU device share. One thread at a time for each device. */
#pragma once

#include "common/base/memory.h"
#include "trainer/device/cpu/kernels.h"
#include "trainer/device/device.h"

struct cpu_device {
    struct device base;
    const struct cpu_kernels *kernels;
    const struct bf16_kernels *bf16; /* For the products of training steps; or NULL. */
    struct device_layout layout;
    float *scope;
    size_t scope_floats;
    float *logits, *scores;        /* [rows_max][result_columns] */
    float *labels, *weights;       /* [rows_max]: those of one head. */
    float *scratch;                /* For the kernel that is running. */
    struct lookup *lookups;        /* [field_count], likewise. */
    float *dense_gradient;         /* [dense_floats] */
    struct buffer gradient_memory; /* Holds all of `row_gradients`. */
    float **row_gradients;         /* [table_count] */

    /* The step that is running. */
    struct device_input input;
    double loss_sum, weight;
    uint64_t float_mode;
};

static inline struct matrix cpu_matrix(const struct cpu_device *cpu, struct view view)
{
    return (struct matrix){cpu->scope + view.offset, view.rows, view.columns, view.stride};
}
