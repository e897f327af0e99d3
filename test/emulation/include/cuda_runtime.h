/* Lets a C++ compiler build .cu files whose grids have one dimension. Shared memory, barriers,
 * shuffles and atomics are missing on purpose: a kernel that uses them does not compile. */
#ifndef SHERD_EMULATION_CUDA_RUNTIME_H
#define SHERD_EMULATION_CUDA_RUNTIME_H

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __host__

struct dim3 {
    unsigned x;
    constexpr dim3(unsigned size = 1) : x(size)
    {
    }
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

static thread_local dim3 blockIdx, threadIdx, blockDim;

template <typename Value> static Value emulation_argument(Value value)
{
    return value;
}

template <typename Value> static Value *emulation_argument(Value *address)
{
    return address == nullptr ? nullptr : (Value *)emulation_resolve(address, 0);
}

template <typename... Parameters>
static cudaError_t emulation_bind(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                                  Parameters... arguments)
{
    auto body = [=] { kernel(arguments...); };
    using Body = decltype(body);
    auto run = [](const void *closure, unsigned block, unsigned thread, unsigned threads) {
        blockIdx.x = block;
        threadIdx.x = thread;
        blockDim.x = threads;
        (*(const Body *)closure)();
    };
    return emulation_launch(config->stream, config->gridDim.x, config->blockDim.x, run, &body,
                            sizeof body);
}

template <typename... Parameters, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config,
                                      void (*kernel)(Parameters...), Arguments &&...arguments)
{
    return emulation_bind(config, kernel,
                          emulation_argument(static_cast<Parameters>(arguments))...);
}

#endif
