/* Collectives through NCCL. A blocking NCCL call or stream wait never returns once a peer is gone,
 * so the communicator is non-blocking, and every wait is a poll that patience can end. */
#include "common/base/clock.h"
#include "trainer/device/cuda/gpu.h"
#include "trainer/device/cuda/nccl_library.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>

enum {
    /* A collective takes far less than a sleep, so a wait spins for this long first. */
    SPIN_MS = 20,
    ABORT_TIMEOUT_S = 5,
    /* CUDA blocks a launch while the stream's queue is full, which patience could not end. */
    GROUP_MAX = 128
};

_Static_assert(sizeof(ncclUniqueId) == COMMUNICATOR_ID_BYTES, "the id must travel whole");

static enum status check(ncclResult_t result, const char *what, struct error *err)
{
    if (result == ncclSuccess || result == ncclInProgress) {
        return STATUS_OK;
    }
    enum status status = result == ncclRemoteError    ? STATUS_UNAVAILABLE
                         : result == ncclInvalidUsage ? STATUS_INVALID
                                                      : STATUS_IO;
    return FAIL(err, status, "NCCL failed to %s: %s (%s)", what, nccl.GetErrorString(result),
                nccl.GetLastError(NULL));
}

/* Waits until NCCL has taken in the last call, and if `drain`, until the downloads have run. */
static enum status await(struct gpu *gpu, bool drain, const char *what,
                         const struct patience *patience, struct error *err)
{
    for (uint64_t start_ms = clock_ms();;) {
        ncclResult_t state = ncclSuccess;
        TRY(check(nccl.CommGetAsyncError(gpu->comm, &state), what, err));
        TRY(check(state, what, err));
        if (state == ncclSuccess) {
            cudaError_t result = drain ? cudaStreamQuery(gpu->download) : cudaSuccess;
            if (result != cudaErrorNotReady) {
                gpu_note_cuda(gpu, result, "cudaStreamQuery");
                return gpu_status(gpu, err);
            }
        }
        TRY(patience->check(patience, err));
        if (clock_ms() - start_ms < SPIN_MS) {
            sched_yield();
        } else {
            clock_sleep_ms(1);
        }
    }
}

static enum status nccl_make_id(struct communicator_id *id, struct error *err)
{
    ncclUniqueId unique;
    TRY(nccl_load(err));
    TRY(check(nccl.GetUniqueId(&unique), "make an id", err));
    memcpy(id, &unique, sizeof unique);
    return STATUS_OK;
}

static enum status nccl_connect(struct device *device, const struct communicator_id *id,
                                size_t ranks, size_t rank, const struct patience *patience,
                                struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    TRY(gpu_status(gpu, err));
    TRY(nccl_load(err));
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    TRY(check(nccl.CommInitRankConfig(&gpu->comm, (int)ranks, unique, (int)rank, &config),
              "connect", err));
    return await(gpu, false, "connect", patience, err);
}

static ncclResult_t enqueue(struct gpu *gpu, const struct collective *collective)
{
    float *data = (float *)gpu_array(gpu, collective->span.array)->device + collective->span.offset;
    size_t count = collective->span.count;
    int root = (int)collective->root;
    switch (collective->kind) {
    case COLLECTIVE_ALL_REDUCE:
        return nccl.AllReduce(data, data, count, ncclFloat, ncclSum, gpu->comm, gpu->compute);
    case COLLECTIVE_REDUCE:
        return nccl.Reduce(data, data, count, ncclFloat, ncclSum, root, gpu->comm, gpu->compute);
    case COLLECTIVE_BROADCAST:
        return nccl.Broadcast(data, data, count, ncclFloat, root, gpu->comm, gpu->compute);
    }
    return ncclInvalidArgument;
}

/* On a non-blocking communicator NCCL starts a thread for each group, or each call outside one. */
static enum status run_group(struct gpu *gpu, const struct collective *list, size_t count,
                             const struct patience *patience, struct error *err)
{
    const char *what = "run a collective";
    TRY(check(nccl.GroupStart(), what, err));
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = check(enqueue(gpu, &list[i]), what, err);
    }
    ncclResult_t ended = nccl.GroupEnd();
    TRY(status);
    TRY(check(ended, what, err));
    TRY(await(gpu, false, what, patience, err));
    gpu_follow(gpu, gpu->download, gpu->compute);
    TRY(gpu_status(gpu, err));
    TRY(await(gpu, true, what, patience, err));
    gpu->unfinished = false;
    return STATUS_OK;
}

static enum status nccl_run(struct device *device, const struct collective *list, size_t count,
                            const struct patience *patience, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    TRY(gpu_status(gpu, err));
    for (size_t first = 0; first < count; first += GROUP_MAX) {
        TRY(run_group(gpu, list + first, MIN_OF(count - first, GROUP_MAX), patience, err));
    }
    return STATUS_OK;
}

static void *run_abort(void *argument)
{
    struct gpu *gpu = argument;
    (void)cudaSetDevice((int)gpu->layout.ordinal);
    (void)nccl.CommAbort(gpu->comm);
    return NULL;
}

/* Even ncclCommAbort waits for the other ranks on this machine, which may be dead. So it runs on a
 * thread that can be left behind. */
static bool abort_in_time(struct gpu *gpu)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_abort, gpu) != 0) {
        return false;
    }
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += ABORT_TIMEOUT_S;
    if (pthread_timedjoin_np(thread, NULL, &until) != 0) {
        pthread_detach(thread);
        return false;
    }
    return true;
}

static void nccl_disconnect(struct device *device, const struct patience *patience)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->comm == NULL || gpu->abandoned) {
        return;
    }
    gpu_enter(device);
    struct error ignored;
    if (gpu->status == STATUS_OK && patience->check(patience, &ignored) == STATUS_OK &&
        check(nccl.CommFinalize(gpu->comm), "finish", &ignored) == STATUS_OK &&
        await(gpu, false, "finish", patience, &ignored) == STATUS_OK) {
        /* It needs no peer any more, but the process's last one frees all its ranks, so it may be
         * slow. */
        (void)nccl.CommDestroy(gpu->comm);
    } else if (!abort_in_time(gpu)) {
        gpu->abandoned = true;
        gpu_abandon_all();
        return;
    }
    gpu->comm = NULL;
}

const struct collective_ops nccl_collectives = {
    .make_id = nccl_make_id,
    .connect = nccl_connect,
    .run = nccl_run,
    .disconnect = nccl_disconnect,
};
