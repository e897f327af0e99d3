/* Statuses, ordering between streams, and memory. */
#include "trainer/device/cuda/gpu.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_bool all_abandoned;

static void note(struct gpu *gpu, bool out_of_memory, const char *call, const char *cause)
{
    int name_length = (int)strcspn(call, "(");
    if (out_of_memory) {
        gpu->status =
            FAIL(&gpu->error, STATUS_INVALID,
                 "GPU %zu has too little memory (%.*s: %s); lower train.batch_size or, outside "
                 "sync mode, train.threads; shrink the model, or stop other programs on it",
                 gpu->layout.ordinal, name_length, call, cause);
    } else {
        gpu->status = FAIL(&gpu->error, STATUS_IO, "GPU %zu: %.*s: %s", gpu->layout.ordinal,
                           name_length, call, cause);
    }
}

void gpu_note_cuda(struct gpu *gpu, cudaError_t result, const char *call)
{
    if (result != cudaSuccess) {
        note(gpu, result == cudaErrorMemoryAllocation, call, cudaGetErrorString(result));
    }
}

void gpu_note_blas(struct gpu *gpu, cublasStatus_t result, const char *call)
{
    if (result != CUBLAS_STATUS_SUCCESS) {
        note(gpu, result == CUBLAS_STATUS_ALLOC_FAILED, call, cublasGetStatusString(result));
    }
}

enum status gpu_status(const struct gpu *gpu, struct error *err)
{
    if (gpu->status != STATUS_OK) {
        *err = gpu->error;
    }
    return gpu->status;
}

/* Skips the exit handlers of CUDA's libraries, which were registered earlier and free memory. */
static void exit_at_once(int status, void *unused)
{
    (void)unused;
    fflush(NULL);
    _exit(status);
}

void gpu_abandon_all(void)
{
    if (!atomic_exchange(&all_abandoned, true)) {
        on_exit(exit_at_once, NULL);
    }
}

bool gpu_is_abandoned(const struct gpu *gpu)
{
    return gpu->abandoned || all_abandoned;
}

struct gpu *gpu_enter(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->status == STATUS_OK && gpu_is_abandoned(gpu)) {
        gpu->status = FAIL(&gpu->error, STATUS_IO, "a GPU is stuck in NCCL; restart the trainer");
    }
    /* Also after a failure, for the sake of the calls that clean up. */
    cudaError_t result = cudaSetDevice((int)gpu->layout.ordinal);
    if (gpu->status == STATUS_OK) {
        gpu_note_cuda(gpu, result, "cudaSetDevice");
    }
    return gpu;
}

/* One event serves all: a wait takes what the event holds when the wait is queued. */
void gpu_follow(struct gpu *gpu, cudaStream_t waiter, cudaStream_t producer)
{
    CUDA(gpu, cudaEventRecord(gpu->handover, producer));
    CUDA(gpu, cudaStreamWaitEvent(waiter, gpu->handover, 0));
}

struct block *gpu_array(struct gpu *gpu, enum device_array array)
{
    return array == ARRAY_MODEL ? &gpu->model : &gpu->gradient;
}

static void pin(struct gpu *gpu, struct block *block, size_t bytes)
{
    cudaError_t result = cudaMallocHost((void **)&block->host, bytes);
    if (result == cudaErrorMemoryAllocation) {
        gpu->status = FAIL(&gpu->error, STATUS_INVALID,
                           "the host cannot pin %zu more bytes of its memory for GPU %zu; lower "
                           "train.batch_size, or free some host memory",
                           bytes, gpu->layout.ordinal);
    } else {
        gpu_note_cuda(gpu, result, "cudaMallocHost");
    }
}

void block_reserve(struct gpu *gpu, struct block *block, size_t count, size_t item_bytes,
                   bool pinned)
{
    size_t bytes;
    if (__builtin_mul_overflow(MAX_OF(count, 1), item_bytes, &bytes) || bytes > SIZE_MAX / 4) {
        bytes = SIZE_MAX / 4; /* Which no GPU has. */
    }
    if (bytes <= block->bytes) {
        return;
    }
    /* Freeing stalls the GPU, so a block that has grown once gets room to spare. */
    if (block->bytes > 0) {
        bytes += bytes / 2;
        CUDA(gpu, cudaFree(block->device));
        block->device = NULL;
        if (block->host != NULL) {
            CUDA(gpu, cudaFreeHost(block->host));
            block->host = NULL;
        }
    }
    CUDA(gpu, cudaMalloc((void **)&block->device, bytes));
    if (pinned && gpu->status == STATUS_OK) {
        pin(gpu, block, bytes);
    }
    block->bytes = gpu->status == STATUS_OK ? bytes : 0;
}

void block_fini(struct block *block)
{
    (void)cudaFree(block->device);
    if (block->host != NULL) {
        (void)cudaFreeHost(block->host);
    }
}

void block_upload(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                  cudaStream_t stream)
{
    if (bytes > 0) {
        CUDA(gpu, cudaMemcpyAsync(block->device + offset, block->host + offset, bytes,
                                  cudaMemcpyHostToDevice, stream));
    }
}

void block_download(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                    cudaStream_t stream)
{
    if (bytes > 0) {
        CUDA(gpu, cudaMemcpyAsync(block->host + offset, block->device + offset, bytes,
                                  cudaMemcpyDeviceToHost, stream));
    }
}
