/* multiply.h: a matrix product of any size, by the kernel that suits its operands. No state; any
 * thread. The choice of kernel changes no bit, if the operands are finite. */
#pragma once

#include "trainer/device/cpu/kernels.h"

enum {
    /* With fewer rows, columns or terms, rounding the operands may cost more than it saves. */
    BF16_SIDE_MIN = 64,
    PART_SIDE_MAX = SPARSE_ROWS_MAX, /* Of the parts that a product is cut into. */
    PART_WORDS = (PART_SIDE_MAX + 2 * LANES_MAX) * (PART_SIDE_MAX / 2 + 2 * LANES_MAX),
    /* For the kernel, a part of a and one of b in bf16, and a part of c transposed. */
    MULTIPLY_SCRATCH_FLOATS =
        GEMM_SCRATCH_FLOATS + 2 * PART_WORDS + PART_SIDE_MAX * (PART_SIDE_MAX + LANES_MAX)
};

/* `bf16` if the product is large enough to gain by it, and otherwise NULL. */
static inline const struct bf16_kernels *bf16_if_quicker(const struct bf16_kernels *bf16,
                                                         const struct product *product)
{
    size_t side = MIN_OF(MIN_OF(product->c.rows, product->c.columns), product->depth);
    return side >= BF16_SIDE_MIN ? bf16 : NULL;
}

/* Unless `bf16` is NULL, a and b are rounded to bf16 first. scratch: [MULTIPLY_SCRATCH_FLOATS] */
void multiply_matrices(const struct cpu_kernels *kernels, const struct bf16_kernels *bf16,
                       const struct product *product, float *scratch);
