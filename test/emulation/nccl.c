/* Non-blocking NCCL communicators. Ranks meet in a mapped file that the unique id names, so they
 * may be threads or processes; each process counts as a machine with GPUs of its own. As in NCCL, a
 * rank need not learn of a peer that has died or aborted: its collective just never ends, unless
 * the fault `remote_error` is planted. */
#include "test/emulation/emulation.h"

#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    RANKS_MAX = 16,
    GROUP_MAX = 1024,
    PIECE_FLOATS = 8192,
    LATE_PIECES = 20 /* Well past the self-test. */
};

enum kind {
    ALL_REDUCE,
    REDUCE,
    BROADCAST
};

/* What must match across ranks. */
struct signature {
    enum kind kind;
    int root;
    size_t count;
};

/* A collective goes in pieces. Each rank posts its piece, reads all of them once all are posted,
 * and posts the next once all have read. */
struct seat {
    atomic_int claims;
    atomic_bool joined;
    int process, device, ranks;
    atomic_ulong posted, read;
    struct signature signature;
    float piece[PIECE_FLOATS];
};

struct operation {
    struct emulated_comm *comm;
    struct signature signature;
    const float *from;
    float *to;
    size_t done;
};

struct emulated_comm {
    ncclUniqueId id;
    struct seat *seats; /* [RANKS_MAX] */
    int ranks, rank, device;
    _Atomic(ncclResult_t) state; /* Any thread of the GPU may run its stream. */
    atomic_bool aborted;
    bool connected, finalized;
    pid_t owner; /* The thread that made it. */
    /* A group reaches its stream only when the host polls, as if NCCL's own thread were slow. */
    struct operation pending[GROUP_MAX];
    size_t pending_count;
    cudaStream_t pending_stream;
};

static const size_t file_bytes = RANKS_MAX * sizeof(struct seat);
static const char *_Atomic last_error = "";
static _Thread_local bool is_in_group;
static _Thread_local ncclComm_t grouped;

static ncclResult_t refuse(ncclResult_t result, const char *why)
{
    last_error = why;
    return result;
}

static ncclResult_t cuda_failed(void)
{
    return refuse(ncclUnhandledCudaError, cudaGetErrorString(cudaErrorUnknown));
}

static int version(void)
{
    return (int)emulation_setting("SHERD_EMULATED_NCCL", 22809);
}

ncclResult_t ncclGetVersion(int *out)
{
    *out = version();
    return ncclSuccess;
}

/* NCCL 2.23 to 2.25 keep a pointer into the local storage of the thread that called last. */
static void check_thread(const struct emulated_comm *comm)
{
    if (comm->owner != gettid()) {
        emulation_fault("a communicator is used by another thread than the one that made it");
    }
}

/* As NCCL does, it empties the file, and falls back to stdout. */
static void log_if_asked(void)
{
    const char *path = getenv("NCCL_DEBUG_FILE");
    if (getenv("NCCL_DEBUG") != NULL) {
        FILE *file = path == NULL ? NULL : fopen(path, "w");
        fprintf(file == NULL ? stdout : file, "NCCL version %d\n", version());
        if (file != NULL) {
            fclose(file);
        }
    }
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclInvalidUsage ? "invalid usage" : "emulated error";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    if (emulation_enter() != cudaSuccess) {
        return cuda_failed();
    }
    log_if_asked();
    const char *network = getenv("NCCL_SOCKET_IFNAME");
    if (emulation_plants("loopback_only") && (network == NULL || strcmp(network, "lo") != 0)) {
        return refuse(ncclSystemError, "cannot listen beyond loopback");
    }
    const char *folder = getenv("TMPDIR");
    *id = (ncclUniqueId){0};
    snprintf(id->internal, sizeof id->internal, "%s/sherd-nccl-XXXXXX",
             folder == NULL ? "/tmp" : folder);
    int file = mkstemp(id->internal);
    if (file < 0) {
        return refuse(ncclSystemError, "cannot make the ranks' file");
    }
    bool sized = ftruncate(file, (off_t)file_bytes) == 0;
    close(file);
    return sized ? ncclSuccess : refuse(ncclSystemError, "cannot size the ranks' file");
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    *out = NULL;
    if (emulation_enter() != cudaSuccess) {
        return cuda_failed();
    }
    if (config->blocking != 0 || ranks > RANKS_MAX || rank < 0 || rank >= ranks) {
        return refuse(ncclInvalidArgument, "a blocking communicator, or a rank out of range");
    }
    id.internal[sizeof id.internal - 1] = '\0';
    int file = open(id.internal, O_RDWR | O_CLOEXEC);
    if (file < 0) {
        return refuse(ncclRemoteError, "the id is unknown, or was used before");
    }
    struct seat *seats = mmap(NULL, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    *out = malloc(sizeof **out);
    ASSERT(seats != MAP_FAILED && *out != NULL);
    **out = (struct emulated_comm){.id = id,
                                   .seats = seats,
                                   .ranks = ranks,
                                   .rank = rank,
                                   .device = emulation_device(),
                                   .owner = gettid(),
                                   .state = ncclInProgress};
    if (seats[rank].claims++ == 0) {
        seats[rank].process = getpid();
        seats[rank].device = emulation_device();
        seats[rank].ranks = ranks;
        seats[rank].joined = true;
    }
    return ncclInProgress;
}

static ncclResult_t poll_connection(struct emulated_comm *comm)
{
    const struct seat *seats = comm->seats;
    for (int i = 0; i < comm->ranks; i++) {
        if (!seats[i].joined) {
            return ncclInProgress;
        }
        if (seats[i].claims > 1 || seats[i].ranks != comm->ranks) {
            return refuse(ncclInvalidUsage, "ranks disagree on their numbers");
        }
        for (int j = 0; j < i; j++) {
            if (seats[i].process == seats[j].process && seats[i].device == seats[j].device) {
                return refuse(ncclInvalidUsage, "two ranks share a GPU");
            }
        }
    }
    unlink(comm->id.internal);
    comm->connected = true;
    return ncclSuccess;
}

static bool all_have(const struct emulated_comm *comm, bool posted, unsigned long count)
{
    for (int i = 0; i < comm->ranks; i++) {
        if ((posted ? comm->seats[i].posted : comm->seats[i].read) < count) {
            return false;
        }
    }
    return true;
}

static bool combine(const struct operation *operation, size_t floats)
{
    const struct emulated_comm *comm = operation->comm;
    const struct signature *own = &operation->signature;
    for (int i = 0; i < comm->ranks; i++) {
        const struct signature *other = &comm->seats[i].signature;
        if (other->kind != own->kind || other->root != own->root || other->count != own->count) {
            return false;
        }
    }
    for (size_t at = 0; at < floats && (own->kind != REDUCE || own->root == comm->rank); at++) {
        float value = comm->seats[own->kind == BROADCAST ? own->root : 0].piece[at];
        for (int i = 1; own->kind != BROADCAST && i < comm->ranks; i++) {
            value += comm->seats[i].piece[at];
        }
        operation->to[operation->done + at] = emulation_plants("wrong_sum") ? value + 1 : value;
    }
    return true;
}

static bool run_operation(void *state)
{
    struct operation *operation = state;
    struct emulated_comm *comm = operation->comm;
    struct seat *seat = &comm->seats[comm->rank];
    while (operation->done < operation->signature.count && !comm->aborted) {
        size_t floats = MIN_OF(operation->signature.count - operation->done, PIECE_FLOATS);
        if (seat->posted == seat->read) {
            if (!all_have(comm, false, seat->posted) || emulation_plants("hang") ||
                (seat->posted >= LATE_PIECES && emulation_plants("late_hang"))) {
                return false;
            }
            seat->signature = operation->signature;
            memcpy(seat->piece, operation->from + operation->done, floats * sizeof(float));
            seat->posted++;
        }
        if (!all_have(comm, true, seat->posted)) {
            return false;
        }
        if (!combine(operation, floats)) {
            comm->state = refuse(ncclInvalidUsage, "the ranks' collectives do not match");
            return false;
        }
        operation->done += floats;
        seat->read++;
    }
    return true;
}

static bool has_lost_a_peer(const struct emulated_comm *comm)
{
    for (int i = 0; i < comm->ranks; i++) {
        if (kill(comm->seats[i].process, 0) != 0) {
            return true;
        }
    }
    return false;
}

static void launch_group(struct emulated_comm *comm)
{
    comm->state = ncclSuccess;
    for (size_t i = 0; i < comm->pending_count; i++) {
        if (emulation_enqueue(comm->pending_stream, run_operation, &comm->pending[i],
                              sizeof *comm->pending) != cudaSuccess) {
            comm->state = cuda_failed();
        }
    }
    comm->pending_count = 0;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    check_thread(comm);
    if (emulation_enter() != cudaSuccess) {
        return cuda_failed();
    }
    if (comm->state == ncclInProgress) {
        if (!comm->connected) {
            comm->state = poll_connection(comm);
        } else if (comm->finalized) {
            comm->state = ncclSuccess;
        } else if (emulation_plants("shared_memory")) {
            comm->state = refuse(ncclSystemError, "no room for a shared memory segment");
        } else {
            launch_group(comm);
        }
    }
    if (comm->connected && emulation_plants("remote_error") && has_lost_a_peer(comm)) {
        comm->state = refuse(ncclRemoteError, "a peer has closed its connection");
    }
    *state = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    ASSERT(!is_in_group);
    is_in_group = true;
    grouped = NULL;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    ASSERT(is_in_group);
    is_in_group = false;
    if (grouped == NULL) {
        return ncclSuccess;
    }
    grouped->state = emulation_enter() == cudaSuccess ? ncclInProgress : cuda_failed();
    return grouped->state;
}

/* NCCL would take a call outside a group too, but would start a thread for each. */
static ncclResult_t start(ncclComm_t comm, struct signature signature, const void *from, void *to,
                          cudaStream_t stream)
{
    check_thread(comm);
    if (!is_in_group) {
        return refuse(ncclInvalidUsage, "a collective is called outside a group");
    }
    if (comm->state != ncclSuccess || comm->finalized) {
        return refuse(ncclInvalidUsage, "the communicator is not ready for a call");
    }
    if (comm->device != emulation_device() || signature.root < 0 || signature.root >= comm->ranks) {
        return refuse(ncclInvalidArgument, "another GPU's communicator, or a root out of range");
    }
    size_t bytes = signature.count * sizeof(float);
    ASSERT(comm->pending_count < GROUP_MAX && (grouped == NULL || grouped == comm));
    comm->pending[comm->pending_count++] = (struct operation){
        comm, signature, emulation_resolve(from, bytes), emulation_resolve(to, bytes), 0};
    comm->pending_stream = stream;
    grouped = comm;
    emulation_count(COUNT_COLLECTIVES, 1);
    return emulation_enter() == cudaSuccess ? ncclSuccess : cuda_failed();
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    ASSERT(type == ncclFloat && op == ncclSum);
    return start(comm, (struct signature){ALL_REDUCE, 0, count}, from, to, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    ASSERT(type == ncclFloat && op == ncclSum);
    return start(comm, (struct signature){REDUCE, root, count}, from, to, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    ASSERT(type == ncclFloat);
    return start(comm, (struct signature){BROADCAST, root, count}, from, to, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    check_thread(comm);
    if (comm->state != ncclSuccess) {
        return refuse(ncclInvalidUsage, "the communicator is not ready for a call");
    }
    comm->finalized = true;
    comm->state = ncclInProgress;
    return comm->state;
}

static void hang(void)
{
    for (;;) {
        pause();
    }
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (version() < 21901 || tgkill(getpid(), comm->owner, 0) != 0) {
        check_thread(comm);
    }
    if (emulation_plants("stuck_release")) {
        unlink(comm->id.internal);
        atexit(hang); /* As the libraries' own clean-up may. */
        hang();
    }
    comm->aborted = true;
    (void)cudaDeviceSynchronize(); /* Its queued collectives end at once. */
    unlink(comm->id.internal);
    munmap(comm->seats, file_bytes);
    free(comm);
    return ncclSuccess;
}

/* The last may be slow, so it must not run on a thread that is given up after a while. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    check_thread(comm);
    if (!comm->finalized || comm->state != ncclSuccess) {
        emulation_fault("ncclCommDestroy may block on a communicator that is not finalized");
    }
    return ncclCommAbort(comm);
}
