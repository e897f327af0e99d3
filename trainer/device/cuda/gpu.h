/* gpu.h: what the files of the CUDA device share. One thread at a time for each device. */
#pragma once

#include "common/base/memory.h"
#include "trainer/device/cuda/gpu_kernels.h"
#include "trainer/device/device.h"

#include <cublas_v2.h>
#include <nccl.h>

/* Device memory, and for data that crosses the bus, as much pinned host memory. Starts as {0}. */
struct block {
    char *device, *host;
    size_t bytes;
};

struct gpu {
    struct device base;
    struct device_layout layout;
    /* The first failure, which lasts: CUDA's own errors mostly do. */
    enum status status;
    struct error error;

    cudaStream_t upload, compute, download;
    cudaEvent_t handover;
    struct buffer marks; /* Of cudaEvent_t: two for each call of a timed step. */
    cublasHandle_t blas;
    ncclComm_t comm;
    bool flushed;   /* The communicator has sent all that it had. */
    bool abandoned; /* NCCL did not let go, so nothing may be freed. */

    struct block scope, scratch;
    struct block batch, index, dense, model;       /* These go up, */
    struct block results, row_gradients, gradient; /* and these come down. */
    const float **table_gradients;                 /* [table_count], into row_gradients.host. */
    size_t *first_ids; /* [table_count]: the ids in the tables before it. */

    /* The step that is running. */
    struct device_input input;
    struct gpu_step step;
    size_t use_count, launched;
    bool indexed, unfinished;
};

/* Each makes its call unless the device has failed, and keeps any failure. So a run of calls needs
 * one gpu_status at its end. */
#define CUDA(gpu, call) ((gpu)->status == STATUS_OK ? gpu_note_cuda((gpu), (call), #call) : (void)0)
#define BLAS(gpu, call) ((gpu)->status == STATUS_OK ? gpu_note_blas((gpu), (call), #call) : (void)0)
void gpu_note_cuda(struct gpu *gpu, cudaError_t result, const char *call);
void gpu_note_blas(struct gpu *gpu, cublasStatus_t result, const char *call);
MUST_USE enum status gpu_status(const struct gpu *gpu, struct error *err);

/* Makes it the calling thread's GPU. Every entry point starts with this. */
struct gpu *gpu_enter(struct device *device);
/* Says that a collective may run for ever. Allocating or freeing memory on its GPU or a peer would
 * wait for it, so from now on all devices of the process fail, and none frees anything. */
void gpu_abandon_all(void);
bool gpu_is_abandoned(const struct gpu *gpu);
/* Later work on `waiter` starts after the work that `producer` holds now. The host does not wait.
 */
void gpu_follow(struct gpu *gpu, cudaStream_t waiter, cudaStream_t producer);
struct block *gpu_array(struct gpu *gpu, enum device_array array);

/* Makes room for `count` items, dropping the contents if it must grow. Only between steps. */
void block_reserve(struct gpu *gpu, struct block *block, size_t count, size_t item_bytes,
                   bool pinned);
void block_fini(struct block *block);
/* Both queue a copy of so many bytes between the block's two sides. */
void block_upload(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                  cudaStream_t stream);
void block_download(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                    cudaStream_t stream);

extern const struct collective_ops nccl_collectives;
