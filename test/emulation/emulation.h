/* emulation.h: what the stand-ins for CUDA, cuBLAS and NCCL share. docs/internals/emulation.md
 * lists the mistakes that they catch. One thread at a time for each event and communicator.
 */
#pragma once

#include "common/base/memory.h"

#include <cuda_runtime_api.h>

enum {
    EMULATED_GPUS_MAX = 16
};

/* Makes call number `countdown` from now fail once; 0 makes none fail. Returns what was left of the
 * countdown before. Calls that only release something do not count. */
__attribute__((visibility("default"))) long emulation_fail_call(long countdown);
/* How many kernels have run, on all GPUs. */
__attribute__((visibility("default"))) long emulation_kernels_run(void);

/* Counts a call, and gives the error that it must return, if any. */
cudaError_t emulation_enter(void);
/* Reports a misuse. Every later call in the process fails with the first one's message. */
cudaError_t emulation_fault(const char *format, ...) PRINTF_LIKE(1);
bool emulation_has_faulted(void);
/* Whether SHERD_EMULATED_FAULT is `name`. */
bool emulation_plants(const char *name);
size_t emulation_setting(const char *variable, size_t fallback);
int emulation_device(void);
/* Ten times the major compute capability, plus the minor. */
int emulation_capability(void);

enum emulation_counter {
    COUNT_LAUNCHES, /* Of kernels and products. */
    COUNT_WAITS,    /* By the host, for a stream. Polls until it is idle are one. */
    COUNT_BYTES_UP,
    COUNT_BYTES_DOWN,
    COUNT_ALLOCATIONS,
    COUNT_COLLECTIVES,
    COUNT_NCCL_LOADS,
    COUNTER_COUNT
};

/* At exit the counts go to the file that SHERD_EMULATED_COUNTS names, as JSON. */
void emulation_count(enum emulation_counter counter, size_t amount);

enum schedule {
    SCHEDULE_LAZY,   /* Work runs only when a wait depends on it. */
    SCHEDULE_EAGER,  /* As soon as it is queued. */
    SCHEDULE_RANDOM, /* At any call, on any stream that is ready. */
    SCHEDULE_NEVER   /* Nothing runs, memory holds zeros, and calls only count. */
};

/* From SHERD_EMULATED_SCHEDULE, as it was when the calling thread's GPU made its last stream. */
enum schedule emulation_schedule(void);

/* Does a piece of a stream's work. False if it must wait for a peer; it is then asked again. */
typedef bool emulation_work(void *state);
/* Queues `run` with a copy of `state`. The schedule decides when it runs. */
cudaError_t emulation_enqueue(cudaStream_t stream, emulation_work *run, const void *state,
                              size_t state_bytes);
