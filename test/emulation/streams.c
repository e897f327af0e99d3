/* Streams, events and kernel launches, in any order that CUDA allows. The lazy schedule shows a
 * read that comes too early, the eager one a write that comes too late, and the random one what
 * only two streams that overtake each other can. */
#include "common/base/clock.h"
#include "common/base/hash.h"
#include "test/emulation/emulation.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct work {
    struct work *next;
    emulation_work *run;
    alignas(max_align_t) char state[];
};

struct emulated_stream {
    struct emulated_stream *next; /* Of the same device. */
    int device;
    struct work *first, *last;
    uint64_t queued, done;
};

/* So many pieces of a stream's work. */
struct point {
    struct emulated_stream *stream;
    uint64_t count;
};

struct emulated_event {
    int device;
    bool timed;
    struct point point;
    double seconds;
};

static struct emulated_stream *streams[EMULATED_GPUS_MAX];
static atomic_long kernels_run;
static _Atomic(enum schedule) schedules[EMULATED_GPUS_MAX];
static uint64_t draws[EMULATED_GPUS_MAX];
/* Each guards a GPU's streams: a wait for the whole GPU runs those of other threads too. */
static pthread_mutex_t locks[EMULATED_GPUS_MAX];

__attribute__((constructor)) static void init_locks(void)
{
    for (size_t i = 0; i < COUNT_OF(locks); i++) {
        pthread_mutex_init(&locks[i], NULL);
    }
}

long emulation_kernels_run(void)
{
    return kernels_run;
}

static cudaError_t enter_stream(cudaStream_t stream)
{
    if (stream == NULL) {
        return emulation_fault("the default stream is used");
    }
    if (stream->device != emulation_device()) {
        return emulation_fault("a stream of GPU %d is used on GPU %d", stream->device,
                               emulation_device());
    }
    return emulation_enter();
}

enum schedule emulation_schedule(void)
{
    return schedules[emulation_device()];
}

/* A number is the seed of a random schedule. */
static void choose_schedule(int device)
{
    const char *name = getenv("SHERD_EMULATED_SCHEDULE");
    char *end = NULL;
    draws[device] = hash_draw(name == NULL ? 0 : strtoull(name, &end, 10), (uint64_t)device);
    schedules[device] = name == NULL || strcmp(name, "lazy") == 0 ? SCHEDULE_LAZY
                        : strcmp(name, "eager") == 0              ? SCHEDULE_EAGER
                        : strcmp(name, "never") == 0              ? SCHEDULE_NEVER
                                                                  : SCHEDULE_RANDOM;
    if (schedules[device] == SCHEDULE_RANDOM && (end == name || *end != '\0')) {
        emulation_fault("there is no schedule called '%s'", name);
    }
}

static size_t draw(int device, size_t below)
{
    draws[device] = hash_draw(draws[device], 0);
    return draws[device] % below;
}

/* Runs a stream up to a point. After a fault, work is dropped instead. */
static bool reach(void *state)
{
    const struct point *point = state;
    struct emulated_stream *stream = point->stream;
    while (stream->done < point->count) {
        struct work *work = stream->first;
        if (!emulation_has_faulted() && !work->run(work->state)) {
            return false;
        }
        stream->first = work->next;
        stream->done++;
        free(work);
    }
    return true;
}

/* Needs the lock. Runs what the schedule wants although nobody waits for it. A random schedule
 * mostly lets work pile up, and now and then sends one stream some way ahead. */
static void run_ahead(int device, bool before_wait)
{
    for (cudaStream_t stream = streams[device]; stream != NULL; stream = stream->next) {
        uint64_t count = stream->queued - stream->done;
        if (schedules[device] == SCHEDULE_RANDOM) {
            count = draw(device, before_wait ? 2 : 8) == 0 ? draw(device, count + 1) : 0;
        }
        if (schedules[device] != SCHEDULE_LAZY) {
            reach(&(struct point){stream, stream->done + count});
        }
    }
}

/* `after` gets the point at which the work is done. */
static cudaError_t enqueue(cudaStream_t stream, emulation_work *run, const void *state,
                           size_t state_bytes, struct point *after)
{
    if (enter_stream(stream) != cudaSuccess) {
        return cudaErrorUnknown;
    }
    if (emulation_schedule() == SCHEDULE_NEVER) {
        *after = (struct point){stream, 0};
        return cudaSuccess;
    }
    struct work *work = malloc(sizeof *work + state_bytes);
    ASSERT(work != NULL);
    *work = (struct work){.run = run};
    memcpy(work->state, state, state_bytes);
    pthread_mutex_lock(&locks[stream->device]);
    *(stream->first == NULL ? &stream->first : &stream->last->next) = work;
    stream->last = work;
    *after = (struct point){stream, ++stream->queued};
    run_ahead(stream->device, false);
    pthread_mutex_unlock(&locks[stream->device]);
    return cudaSuccess;
}

cudaError_t emulation_enqueue(cudaStream_t stream, emulation_work *run, const void *state,
                              size_t state_bytes)
{
    return enqueue(stream, run, state, state_bytes, &(struct point){0});
}

static cudaError_t drain(cudaStream_t stream)
{
    struct point end = {stream, stream->queued};
    if (!reach(&end)) {
        emulation_fault("the host blocks behind a collective, which hangs if a peer is gone");
        reach(&end);
    }
    return emulation_has_faulted() ? cudaErrorUnknown : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    if (enter_stream(stream) != cudaSuccess) {
        return cudaErrorUnknown;
    }
    emulation_count(COUNT_WAITS, 1);
    pthread_mutex_lock(&locks[stream->device]);
    run_ahead(stream->device, true);
    cudaError_t result = drain(stream);
    pthread_mutex_unlock(&locks[stream->device]);
    return result;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    if (enter_stream(stream) != cudaSuccess) {
        return cudaErrorUnknown;
    }
    pthread_mutex_lock(&locks[stream->device]);
    run_ahead(stream->device, true);
    bool is_idle = reach(&(struct point){stream, stream->queued});
    cudaError_t result = is_idle ? drain(stream) : cudaErrorNotReady;
    pthread_mutex_unlock(&locks[stream->device]);
    emulation_count(COUNT_WAITS, is_idle);
    return result;
}

cudaError_t cudaDeviceSynchronize(void)
{
    cudaError_t result = cudaSuccess;
    int device = emulation_device();
    pthread_mutex_lock(&locks[device]);
    for (cudaStream_t stream = streams[device]; stream != NULL; stream = stream->next) {
        result = drain(stream);
    }
    pthread_mutex_unlock(&locks[device]);
    return result;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    ASSERT(flags == cudaStreamNonBlocking);
    if (emulation_enter() != cudaSuccess) {
        return cudaErrorUnknown;
    }
    int device = emulation_device();
    *out = malloc(sizeof **out);
    ASSERT(*out != NULL);
    pthread_mutex_lock(&locks[device]);
    **out = (struct emulated_stream){.next = streams[device], .device = device};
    streams[device] = *out;
    choose_schedule(device);
    pthread_mutex_unlock(&locks[device]);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaError_t result = cudaDeviceSynchronize();
    pthread_mutex_lock(&locks[stream->device]);
    cudaStream_t *link = &streams[stream->device];
    while (*link != stream) {
        link = &(*link)->next;
    }
    *link = stream->next;
    pthread_mutex_unlock(&locks[stream->device]);
    free(stream);
    return result;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags)
{
    if (emulation_enter() != cudaSuccess) {
        return cudaErrorUnknown;
    }
    *out = malloc(sizeof **out);
    ASSERT(*out != NULL);
    **out =
        (struct emulated_event){.device = emulation_device(), .timed = flags == cudaEventDefault};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    cudaError_t result = cudaDeviceSynchronize();
    free(event);
    return result;
}

static bool stamp(void *state)
{
    (*(cudaEvent_t *)state)->seconds = clock_seconds();
    return true;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (event->device != emulation_device()) {
        return emulation_fault("an event of GPU %d is recorded on GPU %d", event->device,
                               emulation_device());
    }
    return enqueue(stream, stamp, &event, sizeof(cudaEvent_t), &event->point);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    if (event->point.stream == NULL || flags != 0) {
        return emulation_fault("a stream waits for an event that was never recorded");
    }
    return emulation_enqueue(stream, reach, &event->point, sizeof event->point);
}

static bool has_time(const struct emulated_event *event)
{
    pthread_mutex_lock(&locks[event->device]);
    bool has_run = event->point.stream != NULL && event->point.stream->done >= event->point.count;
    pthread_mutex_unlock(&locks[event->device]);
    return event->timed && has_run;
}

cudaError_t cudaEventElapsedTime(float *elapsed_ms, cudaEvent_t start, cudaEvent_t end)
{
    if (!has_time(start) || !has_time(end)) {
        return emulation_fault("an event has no time yet");
    }
    *elapsed_ms = (float)(1000 * (end->seconds - start->seconds));
    return emulation_enter();
}

struct launch {
    unsigned blocks, threads;
    emulation_thread *run;
    alignas(max_align_t) char closure[768];
};

/* A kernel whose threads depend on each other gives other results when they run in reverse. */
static bool run_kernel(void *state)
{
    const struct launch *launch = state;
    kernels_run++;
    bool reverse = emulation_plants("reverse_threads");
    for (unsigned block = 0; block < launch->blocks; block++) {
        for (unsigned thread = 0; thread < launch->threads; thread++) {
            launch->run(launch->closure, reverse ? launch->blocks - 1 - block : block,
                        reverse ? launch->threads - 1 - thread : thread, launch->threads);
        }
    }
    return true;
}

cudaError_t emulation_launch(cudaStream_t stream, unsigned blocks, unsigned threads,
                             emulation_thread *run, const void *closure, size_t closure_bytes)
{
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024) {
        return emulation_fault("a launch of %u blocks of %u threads", blocks, threads);
    }
    struct launch launch = {.blocks = blocks, .threads = threads, .run = run};
    ASSERT(closure_bytes <= sizeof launch.closure);
    memcpy(launch.closure, closure, closure_bytes);
    emulation_count(COUNT_LAUNCHES, 1);
    return emulation_enqueue(stream, run_kernel, &launch, sizeof launch);
}
