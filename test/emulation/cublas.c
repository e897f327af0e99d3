/* cuBLAS's column-major product, with its rules for arguments. */
#include "common/base/bf16.h"
#include "test/emulation/emulation.h"

#include <cublas_v2.h>
#include <stdlib.h>
#include <string.h>

struct emulated_blas {
    int device;
    cudaStream_t stream;
};

enum {
    ALIGNMENT_BYTES = 16
};

/* Element (i, j) of matrix number b is data[b * batch_step + i * row_step + j * column_step]. */
struct operand {
    void *data;
    bool bf16;
    size_t row_step, column_step, batch_step;
};

struct product {
    struct operand a, b, c;
    size_t m, n, k, count;
    float alpha, beta;
    uint32_t kept_bits;
};

static cublasStatus_t status_of(cudaError_t result)
{
    return result == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    (void)status;
    return cudaGetErrorString(cudaErrorUnknown);
}

cublasStatus_t cublasCreate(cublasHandle_t *out)
{
    cudaError_t result = emulation_enter();
    if (result == cudaSuccess) {
        *out = calloc(1, sizeof **out);
        ASSERT(*out != NULL);
        (*out)->device = emulation_device();
    }
    return status_of(result);
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return status_of(emulation_enter());
}

static float element(const struct operand *matrix, size_t index, uint32_t kept_bits)
{
    union {
        float value;
        uint32_t bits;
    } number = {matrix->bf16 ? bf16_to_float(((const uint16_t *)matrix->data)[index])
                             : ((const float *)matrix->data)[index]};
    number.bits &= kept_bits;
    return number.value;
}

static bool run_product(void *state)
{
    const struct product p = *(const struct product *)state;
    for (size_t at = 0; at < p.count * p.n * p.m; at++) {
        size_t matrix = at / p.m / p.n;
        size_t i = at % p.m;
        size_t j = at / p.m % p.n;
        size_t a = matrix * p.a.batch_step + i * p.a.row_step;
        size_t b = matrix * p.b.batch_step + j * p.b.column_step;
        float sum = 0;
        for (size_t l = 0; l < p.k; l++, a += p.a.column_step, b += p.b.row_step) {
            sum += element(&p.a, a, p.kept_bits) * element(&p.b, b, p.kept_bits);
        }
        float *c = (float *)p.c.data + matrix * p.c.batch_step + i + j * p.c.column_step;
        *c = p.alpha * sum + (p.beta == 0 ? 0 : p.beta * *c);
    }
    return true;
}

struct argument {
    const void *data;
    cudaDataType type;
    cublasOperation_t operation;
    int leading;
    long long batch_step;
};

/* `count` matrices that are [rows][columns] after the operation. cuBLAS would take them unaligned
 * too, but its tensor cores would then run slower, or not at all. */
static struct operand bind(struct argument given, int rows, int columns, int count)
{
    bool plain = given.operation == CUBLAS_OP_N;
    int height = plain ? rows : columns;
    int width = plain ? columns : rows;
    if (height < 1 || width < 1 || given.leading < height) {
        emulation_fault("a matrix of %d by %d has the leading dimension %d", height, width,
                        given.leading);
        return (struct operand){0};
    }
    size_t bytes = given.type == CUDA_R_16BF ? sizeof(uint16_t) : sizeof(float);
    size_t step = (size_t)given.leading;
    size_t batch_step = count > 1 ? (size_t)given.batch_step : 0;
    size_t elements =
        batch_step * (size_t)(count - 1) + step * (size_t)(width - 1) + (size_t)height;
    void *data = emulation_resolve(given.data, elements * bytes);
    if (((uintptr_t)given.data | (step | batch_step | (size_t)height) * bytes) % ALIGNMENT_BYTES !=
        0) {
        emulation_fault("a matrix of %d by %d is not aligned to 16 bytes", height, width);
    }
    return (struct operand){data, given.type == CUDA_R_16BF, plain ? 1 : step, plain ? step : 1,
                            batch_step};
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType a_type, int lda, long long a_step, const void *b,
    cudaDataType b_type, int ldb, long long b_step, const void *beta, void *c, cudaDataType c_type,
    int ldc, long long c_step, int count, cublasComputeType_t sums, cublasGemmAlgo_t algorithm)
{
    if (handle->device != emulation_device()) {
        return status_of(emulation_fault("a cuBLAS handle of GPU %d is used on GPU %d",
                                         handle->device, emulation_device()));
    }
    bool bf16 = a_type == CUDA_R_16BF;
    if (count < 1 || a_type != b_type || c_type != CUDA_R_32F || algorithm != CUBLAS_GEMM_DEFAULT ||
        (bf16 && (sums != CUBLAS_COMPUTE_32F || emulation_capability() < 80))) {
        return status_of(emulation_fault("this GPU has no product of these types"));
    }
    /* TF32 has 10 of a float's 23 bits of mantissa. */
    struct product product = {.m = (size_t)m,
                              .n = (size_t)n,
                              .k = (size_t)k,
                              .count = (size_t)count,
                              .alpha = *(const float *)alpha,
                              .beta = *(const float *)beta,
                              .kept_bits = sums == CUBLAS_COMPUTE_32F_FAST_TF32 ? ~0U << 13 : ~0U};
    product.a = bind((struct argument){a, a_type, transa, lda, a_step}, m, k, count);
    product.b = bind((struct argument){b, b_type, transb, ldb, b_step}, k, n, count);
    product.c = bind((struct argument){c, c_type, CUBLAS_OP_N, ldc, c_step}, m, n, count);
    emulation_count(COUNT_LAUNCHES, 1);
    return status_of(emulation_enqueue(handle->stream, run_product, &product, sizeof product));
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t sums,
                            cublasGemmAlgo_t algorithm)
{
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b,
                                      b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, sums, algorithm);
}
