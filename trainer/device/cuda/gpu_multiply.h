/* gpu_multiply.h: matrix products through cuBLAS.
 *
 * Tensor cores want every row of a matrix to start at a multiple of 16 bytes, and to be a multiple
 * of 16 bytes long. A matrix that is not so goes through a copy that is, filled up with zeros. In
 * bf16 both factors always do, since the copy is also what rounds them. */
#pragma once

#include "trainer/device/cuda/gpu.h"

struct factor {
    const float *data;
    struct gpu_matrix shape; /* As it is stored. */
    bool transposed;
};

/* c = a * b, or c += that, for `count` triples of matrices. With no terms, c is left as it is. */
void gpu_multiply(struct gpu *gpu, struct factor a, struct factor b, float *c,
                  struct gpu_matrix shape, size_t count, bool accumulate);
