/* gpu_kernels.h: the GPU's kernels, as C functions that queue them. All pointers are device memory.
 *
 * A CUDA thread owns the elements that it writes, and reads none that another thread of its kernel
 * writes. A long sum takes two kernels: short runs first, then the runs in order. So there are no
 * atomics and no barriers, and the bits do not depend on how the GPU schedules its threads. */
#pragma once

#include <cuda_runtime_api.h>
#include <float.h>
#include <math.h>
#include <stdint.h>

#ifdef __cplusplus
#define _Noreturn __attribute__((noreturn))
extern "C" {
#endif

#include "trainer/device/kernel_call.h"
#include "trainer/device/staging.h"
#include "trainer/device/update.h"

enum {
    RUN_LENGTH = 32, /* The most terms in the first stage of a long sum. */
    CLIP_SUMS = 2048 /* The parts in which a gradient's norm is summed. */
};

/* One sparse field. The arrays lie in the staged batch, so many 4-byte words from its start. */
struct gpu_field {
    size_t offsets, slots, values; /* As in batch_field, with 0 for NULL. */
    size_t rows;                   /* Where its table's [ids][width] start among all tables'. */
    size_t width, dim;
    size_t column; /* The sum of the dims of the fields before it. */
};

/* A run of the batch's rows, with ids of its own. */
struct gpu_slice {
    size_t first_row, rows;
    uint64_t random_key;
    double weight; /* The sum of the rows' weights. */
};

/* The batch's entries grouped by id: an id has runs, and a run has uses. */
struct gpu_id {
    uint32_t gradient; /* Where its row starts in the rows' gradients. */
    uint32_t width, dim, slice;
    uint32_t first_run, end_run;
};

struct gpu_run {
    uint32_t first_use, end_use;
};

struct gpu_use {
    uint32_t field, row, entry;
    float value;
};

/* What the kernels of one step work on. */
struct gpu_step {
    cudaStream_t stream;
    size_t rows, heads;
    bool training;
    double weight; /* The sum of the rows' weights. */
    float *scope;
    /* Any view with 3 more rows for each slice, [runs][width_max], and [slices][CLIP_SUMS] doubles
     * each fit. */
    float *scratch;
    const float *dense;
    float *dense_gradient;
    float *table_rows, *row_gradients; /* Of all slices' ids. */
    float *results;                    /* [3][rows][heads]: logits, scores and weighted losses. */

    const struct gpu_field *fields;          /* The start of the staged batch. */
    const float *columns, *labels, *weights; /* As in struct batch. */
    size_t dense_count, dense_floats, dim_max, width_max;

    /* A group has a dense gradient of its own. Where slices are clipped, each is a group, and the
     * clip sums their gradients. Otherwise all the rows are one, whose gradient is the step's. */
    const struct gpu_slice *slices, *groups;
    size_t slice_count, group_count;
    float *group_gradients; /* [groups][dense_floats] */

    const struct gpu_id *ids;
    const struct gpu_run *runs;
    const struct gpu_use *uses;
    size_t id_count, run_count;
};

/* The in-batch softmax of some queries of each of several slices of one size. */
struct gpu_band {
    size_t first_row, slice_rows; /* Of the first slice. */
    size_t first, rows;           /* Within a slice. */
    size_t logits;                /* Where [slices][rows][slice_rows] lie in the scope. */
};

/* Row-major matrices of one shape, with `step` elements from each to the next. */
struct gpu_matrix {
    size_t rows, columns, stride, step;
};

/* One table, as in struct staged_table. */
struct gpu_copies {
    const uint32_t *first_copies;
    const struct id_copy *copies;
    size_t count, width;
    float *distinct, *copied;
};

/* Queues all of `call` but its matrix products. An affine call's forward product goes before this,
 * and its backward products after. Those of the in-batch softmax go after, around each band. */
cudaError_t kernels_launch(const struct gpu_step *step, const struct kernel_call *call);
/* Turns a band's logits into their gradients. */
cudaError_t kernels_match_band(const struct gpu_step *step, const struct kernel_call *call,
                               const struct gpu_band *band, size_t slices);
cudaError_t kernels_update(cudaStream_t stream, const struct update *rule, float *model,
                           const float *gradient);
/* Copies `count` matrices into larger ones that lie packed, as floats or in bf16. */
cudaError_t kernels_pad(cudaStream_t stream, const float *from, struct gpu_matrix shape, void *to,
                        struct gpu_matrix padded, size_t count, bool bf16);
cudaError_t kernels_unpad(cudaStream_t stream, const void *from, struct gpu_matrix padded,
                          float *to, struct gpu_matrix shape, size_t count, bool accumulate);
/* Sets each copy to its distinct row; or with `sums`, each distinct row to its copies' sum. */
cudaError_t kernels_follow_copies(cudaStream_t stream, const struct gpu_copies *table, bool sums);

#ifdef __cplusplus
}
#endif
