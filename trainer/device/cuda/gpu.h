/* gpu.h: what the files of the CUDA device share. One thread at a time for each device, except as
 * staging.h allows. */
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

/* One table of a staged step. */
struct slot_table {
    size_t first_id, id_count;       /* Of all slices. */
    size_t first_float;              /* Of those ids' rows, among all tables'. */
    size_t distinct, distinct_float; /* The same two, of the rows that cross the bus. */
    size_t first_copies_at, copies_at;
};

/* A step in pinned memory. A member that ends in `_at` counts words from the start of `batch`. */
struct slot {
    struct block batch, rows; /* These go up, */
    struct block gradients;   /* and this comes down. */
    bool training;
    bool has_copies; /* Otherwise it has one slice, whose ids are the distinct ones. */
    size_t slice_count;
    /* [slice_count + 1][counters]: how many rows, uses and runs, entries of each field, and ids of
     * each table the slices before have. */
    size_t *starts;
    struct gpu_field *fields;
    struct slot_table *tables;
    size_t id_count, row_floats, distinct_floats;
    size_t slices_at, columns_at, labels_at, weights_at, ids_at, runs_at, uses_at, words;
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
    bool abandoned; /* NCCL did not let go, so nothing may be freed. */

    struct slot ring[RING_SLOTS];
    struct block scope, scratch;
    struct block operands;          /* Aligned copies, for one matrix product. */
    struct block copies;            /* The rows of all slices' ids, and then their gradients. */
    struct block slice_gradients;   /* [slices_max][dense_floats], where slices are clipped. */
    struct block dense, model;      /* These go up, */
    struct block results, gradient; /* and these come down. */
    const float **table_gradients;  /* [table_count], into a slot's gradients. */

    /* The step that is running. */
    struct device_input input;
    struct gpu_step step;
    size_t launched;
    bool unfinished; /* The host has yet to wait for it. */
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

/* Makes room for `count` items. To grow, it waits for the GPU and drops the contents, so no
 * collective may be running. */
void block_reserve(struct gpu *gpu, struct block *block, size_t count, size_t item_bytes,
                   bool pinned);
void block_fini(struct block *block);
/* Both queue a copy of so many bytes between the block's two sides. */
void block_upload(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                  cudaStream_t stream);
void block_download(struct gpu *gpu, const struct block *block, size_t offset, size_t bytes,
                    cudaStream_t stream);

extern const struct collective_ops nccl_collectives;
