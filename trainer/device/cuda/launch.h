/* launch.h: what the files of kernels share. Each kernel's first parameter is its count of
 * threads, and its comment says what one thread does. Pointers are parameters of their own, never
 * members, so that the emulation can check them. */
#pragma once

#include "trainer/device/cuda/gpu_kernels.h"

#include <cuda_runtime.h>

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

static __device__ float &at(float *scope, const view &matrix, size_t row, size_t column)
{
    return scope[matrix.offset + row * matrix.stride + column];
}

/* Returns from the calling function if `launched` fails. */
#define TRY_LAUNCH(launched)                                                                       \
    do {                                                                                           \
        const cudaError_t launch_result = (launched);                                              \
        if (launch_result != cudaSuccess) {                                                        \
            return launch_result;                                                                  \
        }                                                                                          \
    } while (0)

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

/* The calls that regularize.cu queues. A norm's dy is back through any ReLU, and summed. */
cudaError_t launch_dropout(const gpu_step &s, const kernel_call &c);
cudaError_t launch_norm(const gpu_step &s, const kernel_call &c);
cudaError_t launch_norm_backward(const gpu_step &s, const kernel_call &c);
cudaError_t launch_decay(const gpu_step &s, const kernel_call &c);
cudaError_t launch_decay_rows(const gpu_step &s, const kernel_call &c);
cudaError_t launch_clip(const gpu_step &s, const kernel_call &c);
cudaError_t launch_freeze(const gpu_step &s, const kernel_call &c);
