/* The CUDA device's life cycle, the arrays that it keeps, and the library's two symbols. */
#include "trainer/device/cuda/stage.h"
#include "trainer/device/cuda/step.h"

#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT extern const int sherd_cuda_interface;
EXPORT extern const struct device_ops sherd_cuda_ops;

enum {
    CAPABILITY_MIN = 75,
    CAPABILITY_BF16 = 80
};

static enum status check_present(struct gpu *gpu, struct error *err)
{
    size_t ordinal = gpu->layout.ordinal;
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess) {
        return FAIL(err, STATUS_INVALID,
                    "train.device is cuda, but no GPU can be used: %s. Check the NVIDIA driver "
                    "with nvidia-smi, or set train.device to cpu",
                    cudaGetErrorString(result));
    }
    if (ordinal >= (size_t)count) {
        return FAIL(err, STATUS_INVALID,
                    "train.devices: there is no GPU %zu; this process sees %d, numbered from 0",
                    ordinal, count);
    }
    int major = 0;
    int minor = 0;
    CUDA(gpu, cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, (int)ordinal));
    CUDA(gpu, cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, (int)ordinal));
    TRY(gpu_status(gpu, err));
    if (10 * major + minor < CAPABILITY_MIN) {
        return FAIL(err, STATUS_INVALID,
                    "GPU %zu has compute capability %d.%d, but 7.5 is the least", ordinal, major,
                    minor);
    }
    gpu->base.has_bf16 = 10 * major + minor >= CAPABILITY_BF16;
    return STATUS_OK;
}

/* Statuses go unread: after a failure each call repeats it, and nothing is left to save. */
static void cuda_destroy(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu_is_abandoned(gpu)) {
        return;
    }
    (void)cudaSetDevice((int)gpu->layout.ordinal);
    (void)cudaDeviceSynchronize();
    if (gpu->blas != NULL) {
        (void)cublasDestroy(gpu->blas);
    }
    for (size_t i = 0; i < RING_SLOTS; i++) {
        slot_fini(&gpu->ring[i]);
    }
    struct block *blocks[] = {&gpu->scope,  &gpu->scratch,         &gpu->operands,
                              &gpu->copies, &gpu->slice_gradients, &gpu->dense,
                              &gpu->model,  &gpu->results,         &gpu->gradient};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        block_fini(blocks[i]);
    }
    for (size_t i = 0; i < gpu->marks.size / sizeof(cudaEvent_t); i++) {
        (void)cudaEventDestroy(((cudaEvent_t *)gpu->marks.data)[i]);
    }
    if (gpu->handover != NULL) {
        (void)cudaEventDestroy(gpu->handover);
    }
    cudaStream_t streams[] = {gpu->upload, gpu->compute, gpu->download};
    for (size_t i = 0; i < COUNT_OF(streams) && streams[i] != NULL; i++) {
        (void)cudaStreamDestroy(streams[i]);
    }
    buffer_fini(&gpu->marks);
    free(gpu->table_gradients);
    free(gpu);
}

static enum status cuda_write(struct device *device, struct span span, const float *values,
                              struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    TRY(gpu_status(gpu, err));
    const struct block *block = gpu_array(gpu, span.array);
    size_t offset = span.offset * sizeof(float);
    size_t bytes = span.count * sizeof(float);
    if (values == NULL) {
        CUDA(gpu, cudaMemsetAsync(block->device + offset, 0, bytes, gpu->compute));
    } else {
        memcpy(block->host + offset, values, bytes);
        block_upload(gpu, block, offset, bytes, gpu->compute);
    }
    return gpu_status(gpu, err);
}

static enum status cuda_read(struct device *device, struct span span, const float **values,
                             struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    const struct block *block = gpu_array(gpu, span.array);
    block_download(gpu, block, span.offset * sizeof(float), span.count * sizeof(float),
                   gpu->compute);
    CUDA(gpu, cudaStreamSynchronize(gpu->compute));
    TRY(gpu_status(gpu, err));
    *values = (const float *)block->host + span.offset;
    return STATUS_OK;
}

static enum status hold_array(struct gpu *gpu, enum device_array array, size_t floats,
                              struct error *err)
{
    struct block *block = gpu_array(gpu, array);
    block_reserve(gpu, block, floats, sizeof(float), true);
    TRY(gpu_status(gpu, err));
    memset(block->host, 0, floats * sizeof(float));
    return cuda_write(&gpu->base, (struct span){array, 0, floats}, NULL, err);
}

static enum status cuda_hold_model(struct device *device, size_t floats, struct error *err)
{
    return hold_array(gpu_enter(device), ARRAY_MODEL, floats, err);
}

static enum status cuda_update(struct device *device, const struct update *update,
                               struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    CUDA(gpu, kernels_update(gpu->compute, update, (float *)gpu->model.device,
                             (const float *)gpu->gradient.device));
    return gpu_status(gpu, err);
}

static enum status set_up(struct gpu *gpu, struct error *err)
{
    const struct device_layout *layout = &gpu->layout;
    gpu->table_gradients = memory_aligned(layout->features->table_count, sizeof(float *));
    bool has_memory = gpu->table_gradients != NULL;
    for (size_t i = 0; i < RING_SLOTS; i++) {
        has_memory &= slot_init(&gpu->ring[i], layout);
    }
    if (!has_memory) {
        return FAIL_NO_MEMORY(err);
    }
    gpu_enter(&gpu->base);
    CUDA(gpu, cudaStreamCreateWithFlags(&gpu->upload, cudaStreamNonBlocking));
    CUDA(gpu, cudaStreamCreateWithFlags(&gpu->compute, cudaStreamNonBlocking));
    CUDA(gpu, cudaStreamCreateWithFlags(&gpu->download, cudaStreamNonBlocking));
    CUDA(gpu, cudaEventCreateWithFlags(&gpu->handover, cudaEventDisableTiming));
    /* cuBLAS repeats its bits as long as a handle stays on one stream. */
    BLAS(gpu, cublasCreate(&gpu->blas));
    BLAS(gpu, cublasSetStream(gpu->blas, gpu->compute));
    block_reserve(gpu, &gpu->scope, layout->scope_floats, sizeof(float), false);
    block_reserve(gpu, &gpu->scratch, layout->rows_max, layout->columns_max * sizeof(float), false);
    block_reserve(gpu, &gpu->scratch, layout->slices_max, CLIP_SUMS * sizeof(double), false);
    block_reserve(gpu, &gpu->results, layout->rows_max, 3 * layout->result_columns * sizeof(float),
                  true);
    block_reserve(gpu, &gpu->dense, layout->dense_floats, sizeof(float), true);
    /* Both are zeroed, because no call writes the gradient of a layer that the loss does not read.
     */
    if (layout->clips && layout->slices_max > 1) {
        struct block *block = &gpu->slice_gradients;
        block_reserve(gpu, block, layout->slices_max * layout->dense_floats, sizeof(float), false);
        CUDA(gpu, cudaMemsetAsync(block->device, 0, block->bytes, gpu->compute));
    }
    return hold_array(gpu, ARRAY_GRADIENT, layout->dense_floats + DEVICE_TAIL_FLOATS, err);
}

static enum status cuda_create(const struct device_layout *layout, struct device **out,
                               struct error *err)
{
    struct gpu *gpu = memory_aligned(1, sizeof *gpu);
    if (gpu == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    gpu->base.ops = &sherd_cuda_ops;
    gpu->layout = *layout;
    enum status status = check_present(gpu, err);
    if (status != STATUS_OK) {
        free(gpu);
        return status;
    }
    status = set_up(gpu, err);
    if (status != STATUS_OK) {
        cuda_destroy(&gpu->base);
        return status;
    }
    *out = &gpu->base;
    return STATUS_OK;
}

const int sherd_cuda_interface = DEVICE_INTERFACE;

const struct device_ops sherd_cuda_ops = {
    .create = cuda_create,
    .destroy = cuda_destroy,
    .begin = step_begin,
    .launch = step_launch,
    .end = step_end,
    .finish = step_finish,
    .hold_model = cuda_hold_model,
    .write = cuda_write,
    .read = cuda_read,
    .update = cuda_update,
    .collectives = &nccl_collectives,
    .staging = &cuda_staging,
};
