/* planted.h: a kernel with a bug, for the tests of the emulation. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Thread i copies values[i + 1] to values[i], while its neighbour overwrites values[i + 1]. */
cudaError_t planted_shift(cudaStream_t stream, float *values, unsigned threads);

#ifdef __cplusplus
}
#endif
