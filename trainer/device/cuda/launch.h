/* launch.h: what the files of kernels share. Each kernel's first parameter is its count of
 * threads, and its comment says what one thread does. Pointers are parameters of their own, never
 * members, so that the emulation can check them. */
#pragma once

#include "trainer/device/cuda/gpu_kernels.h"

#include <cuda_runtime.h>
#include <string.h>

/* The inline functions of these two serve the kernels as they do the host. */
#define inline inline __host__ __device__
#include "common/base/bf16.h"
#include "common/base/hash.h"
#undef inline

enum {
    BLOCK_THREADS = 256
};

template <typename... Parameters, typename... Arguments>
static cudaError_t launch(cudaStream_t stream, void (*kernel)(size_t, Parameters...),
                          size_t threads, Arguments... arguments)
{
    if (threads == 0) {
        return cudaSuccess;
    }
    size_t blocks = (threads + BLOCK_THREADS - 1) / BLOCK_THREADS;
    if (blocks > INT32_MAX) {
        return cudaErrorInvalidConfiguration;
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks);
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, threads, arguments...);
}

/* Declares the thread's number, and ends the spare threads of the last block. */
#define THREAD(name)                                                                               \
    const size_t name = (size_t)blockIdx.x * blockDim.x + threadIdx.x;                             \
    if (name >= threads) {                                                                         \
        return;                                                                                    \
    }

static inline __device__ float &at(float *scope, const view &matrix, size_t row, size_t column)
{
    return scope[matrix.offset + row * matrix.stride + column];
}

static inline __device__ size_t first_entry(const gpu_field *batch, size_t field, size_t row)
{
    return batch[field].offsets == 0 ? row : ((const uint32_t *)batch)[batch[field].offsets + row];
}

/* Where the entry's row of its table starts, among the step's table_rows. */
static inline __device__ size_t entry_row(const gpu_field *batch, size_t field, size_t entry)
{
    return batch[field].rows +
           ((const uint32_t *)batch)[batch[field].slots + entry] * batch[field].width;
}

struct range {
    size_t first, end;
};

/* A slice's or a group's part of a view's rows. */
static inline __device__ range rows_of(const gpu_field *batch, const gpu_slice &slice,
                                       const view &matrix)
{
    size_t end = slice.first_row + slice.rows;
    if (matrix.entries_of == 0) {
        return {slice.first_row, end};
    }
    return {first_entry(batch, matrix.entries_of - 1, slice.first_row),
            first_entry(batch, matrix.entries_of - 1, end)};
}

/* The number of the slice that has this row of a view. */
static inline __device__ size_t slice_with(const gpu_field *batch, const gpu_slice *slices,
                                           size_t count, const view &matrix, size_t row)
{
    size_t low = 0;
    for (size_t high = count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        (rows_of(batch, slices[middle], matrix).first <= row ? low : high) = middle;
    }
    return low;
}

/* The first stage of a sum over each slice's rows cuts each into so many runs. */
static inline size_t runs_for(size_t rows, size_t slices)
{
    return rows / slices / RUN_LENGTH + 1;
}

/* Run number `run` of all, where each of the slices has `runs`. */
static inline __device__ range run_of(const gpu_field *batch, const gpu_slice *slices,
                                      const view &matrix, size_t runs, size_t run)
{
    const range all = rows_of(batch, slices[run / runs], matrix);
    size_t count = all.end - all.first;
    return {all.first + run % runs * count / runs, all.first + (run % runs + 1) * count / runs};
}

static inline __device__ float dot(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

/* Returns from the calling function if `launched` fails. */
#define TRY_LAUNCH(launched)                                                                       \
    do {                                                                                           \
        const cudaError_t launch_result = (launched);                                              \
        if (launch_result != cudaSuccess) {                                                        \
            return launch_result;                                                                  \
        }                                                                                          \
    } while (0)

/* The calls that batch_norm.cu queues. */
cudaError_t launch_norm(const gpu_step &s, const kernel_call &c);
cudaError_t launch_norm_backward(const gpu_step &s, const kernel_call &c);

/* The calls that regularize.cu queues. */
cudaError_t launch_dropout(const gpu_step &s, const kernel_call &c);
cudaError_t launch_decay(const gpu_step &s, const kernel_call &c);
cudaError_t launch_decay_rows(const gpu_step &s, const kernel_call &c);
cudaError_t launch_clip(const gpu_step &s, const kernel_call &c);
cudaError_t launch_freeze(const gpu_step &s, const kernel_call &c);

/* Each queues the calls of the file of its name. */
cudaError_t launch_rowwise(const gpu_step &s, const kernel_call &c);
cudaError_t launch_segments(const gpu_step &s, const kernel_call &c);
cudaError_t launch_heads(const gpu_step &s, const kernel_call &c);
