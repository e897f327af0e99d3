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
#include "trainer/device/update.h"

enum {
    RUN_LENGTH = 32, /* The most terms in the first stage of a long sum. */
    CLIP_SUMS = 2048 /* The parts in which a gradient's norm is summed. */
};

/* One sparse field. The arrays lie in the staged batch, so many 4-byte words from its start. */
struct gpu_field {
    size_t offsets, slots, values; /* As in batch_field, with 0 for NULL. */
    size_t rows;                   /* Its table's [ids][width]. */
    size_t width, dim;
    size_t column; /* The sum of the dims of the fields before it. */
};

/* The batch's entries grouped by id: an id has runs, and a run has uses. */
struct gpu_id {
    size_t gradient; /* Where its row starts in the rows' gradients. */
    uint32_t width, dim;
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
    uint64_t random_key;
    double weight; /* The sum of the rows' weights. */
    float *scope;
    float *scratch; /* Any view, [runs][width_max] and CLIP_SUMS doubles each fit. */
    const float *dense;
    float *dense_gradient, *row_gradients;
    float *results; /* [3][rows][heads]: logits, scores and weighted losses. */

    const struct gpu_field *fields;          /* The start of the staged batch. */
    const float *columns, *labels, *weights; /* As in struct batch. */
    const float *table_rows;                 /* Shaped like row_gradients. */
    size_t dense_count, dim_max, width_max, row_floats;

    const struct gpu_id *ids;
    const struct gpu_run *runs;
    const struct gpu_use *uses;
    size_t id_count, run_count;
};

/* Queues all of `call` but its matrix products. An affine call's forward product goes before this,
 * and its backward products after. Those of the in-batch softmax go after, around each band. */
cudaError_t kernels_launch(const struct gpu_step *step, const struct kernel_call *call);
/* Turns the in-batch softmax's logits, of `count` queries from `first` on, into their gradients. */
cudaError_t kernels_match_band(const struct gpu_step *step, const struct kernel_call *call,
                               size_t first, size_t count);
cudaError_t kernels_update(cudaStream_t stream, const struct update *rule, float *model,
                           const float *gradient);

#ifdef __cplusplus
}
#endif
