#include "trainer/device/cuda/gpu_multiply.h"

enum {
    ALIGNMENT_BYTES = 16,
    COPY_ALIGNMENT_BYTES = 256
};

/* A matrix as cuBLAS gets it. */
struct operand {
    const void *data;
    struct gpu_matrix shape;
    bool is_copy;
    size_t bytes; /* Of the copy. */
};

static struct operand fit(const float *data, struct gpu_matrix shape, size_t rows, size_t columns,
                          size_t count, bool bf16)
{
    size_t strides = (shape.stride | (count > 1 ? shape.step : 0)) * sizeof(float);
    if (!bf16 && rows == shape.rows && columns == shape.columns &&
        ((uintptr_t)data | strides) % ALIGNMENT_BYTES == 0) {
        return (struct operand){.data = data, .shape = shape};
    }
    size_t bytes = count * rows * columns * (bf16 ? sizeof(uint16_t) : sizeof(float));
    return (struct operand){.shape = {rows, columns, columns, rows * columns},
                            .is_copy = true,
                            .bytes = round_up(bytes, COPY_ALIGNMENT_BYTES)};
}

/* For a factor that is [rows][columns] in the product. */
static struct operand fit_factor(struct factor factor, size_t rows, size_t columns, size_t count,
                                 bool bf16)
{
    return fit(factor.data, factor.shape, factor.transposed ? columns : rows,
               factor.transposed ? rows : columns, count, bf16);
}

struct product {
    struct operand a, b, c;
    cublasOperation_t a_order, b_order;
    size_t rows, columns, depth, count;
    bool bf16;
    float keep;
};

/* cuBLAS is column-major, so it sees each matrix transposed, and is asked for
 * transpose(c) = transpose(b) * transpose(a). */
static void run(struct gpu *gpu, const struct product *p)
{
    const float one = 1;
    cudaDataType type = p->bf16 ? CUDA_R_16BF : CUDA_R_32F;
    cublasComputeType_t sums =
        gpu->layout.tf32 && !p->bf16 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    if (p->count == 1) {
        BLAS(gpu, cublasGemmEx(gpu->blas, p->b_order, p->a_order, (int)p->columns, (int)p->rows,
                               (int)p->depth, &one, p->b.data, type, (int)p->b.shape.stride,
                               p->a.data, type, (int)p->a.shape.stride, &p->keep, (void *)p->c.data,
                               CUDA_R_32F, (int)p->c.shape.stride, sums, CUBLAS_GEMM_DEFAULT));
        return;
    }
    BLAS(gpu, cublasGemmStridedBatchedEx(
                  gpu->blas, p->b_order, p->a_order, (int)p->columns, (int)p->rows, (int)p->depth,
                  &one, p->b.data, type, (int)p->b.shape.stride, (long long)p->b.shape.step,
                  p->a.data, type, (int)p->a.shape.stride, (long long)p->a.shape.step, &p->keep,
                  (void *)p->c.data, CUDA_R_32F, (int)p->c.shape.stride, (long long)p->c.shape.step,
                  (int)p->count, sums, CUBLAS_GEMM_DEFAULT));
}

static void copy_factor(struct gpu *gpu, struct factor factor, struct operand *operand, char *copy,
                        const struct product *product)
{
    if (operand->is_copy) {
        operand->data = copy;
        CUDA(gpu, kernels_pad(gpu->compute, factor.data, factor.shape, copy, operand->shape,
                              product->count, product->bf16));
    }
}

void gpu_multiply(struct gpu *gpu, struct factor a, struct factor b, float *c,
                  struct gpu_matrix shape, size_t count, bool accumulate)
{
    size_t depth = a.transposed ? a.shape.rows : a.shape.columns;
    if (shape.rows == 0 || shape.columns == 0 || depth == 0) {
        return;
    }
    /* As on the CPU, scoring and layers of one unit keep all their bits. */
    bool bf16 = gpu->layout.bf16 && gpu->base.has_bf16 && gpu->step.training && depth > 1 &&
                shape.columns > 1;
    /* A size is rounded up if any of the three matrices has it as the length of its rows. */
    size_t unit = ALIGNMENT_BYTES / (bf16 ? sizeof(uint16_t) : sizeof(float));
    struct product p = {.a_order = a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                        .b_order = b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                        .rows = round_up(shape.rows, a.transposed ? unit : 1),
                        .columns = round_up(shape.columns, unit),
                        .depth = round_up(depth, !a.transposed || b.transposed ? unit : 1),
                        .count = count,
                        .bf16 = bf16};
    p.a = fit_factor(a, p.rows, p.depth, count, bf16);
    p.b = fit_factor(b, p.depth, p.columns, count, bf16);
    p.c = fit(c, shape, p.rows, p.columns, count, false);
    p.keep = accumulate && !p.c.is_copy ? 1 : 0;
    block_reserve(gpu, &gpu->operands, p.a.bytes + p.b.bytes + p.c.bytes, 1, false);
    if (gpu->status != STATUS_OK) {
        return;
    }
    copy_factor(gpu, a, &p.a, gpu->operands.device, &p);
    copy_factor(gpu, b, &p.b, gpu->operands.device + p.a.bytes, &p);
    p.c.data = p.c.is_copy ? gpu->operands.device + p.a.bytes + p.b.bytes : p.c.data;
    run(gpu, &p);
    if (p.c.is_copy) {
        CUDA(gpu, kernels_unpad(gpu->compute, p.c.data, p.c.shape, c, shape, count, accumulate));
    }
}
