/* thread_group.h: threads that run one function, and fail together. */
#pragma once

#include "common/base/thread.h"
#include "common/client/link.h"
#include "trainer/data/feed.h"

struct thread_group_member;

struct thread_group {
    /* Set by the owner before thread_group_start. */
    size_t size;
    enum status (*work)(void *context, size_t worker, struct error *err);
    /* Run by the last thread to end, if none has failed. May be NULL. */
    enum status (*conclude)(void *context, size_t worker, struct error *err);
    void *context;
    /* A failure interrupts these, so that no thread stays waiting on them. */
    struct feed *feed;
    struct link *link;
    bool spins;             /* Each thread has a core, so it waits a moment before it sleeps. */
    bool binds;             /* As thread_bind does. Such threads must start no others. */
    double *serial_seconds; /* Unless NULL, it gains the time of the barriers' actions. */

    /* Workers look at it between batches, and end with STATUS_CANCELLED. That is no failure. */
    _Atomic bool should_stop;

    struct monitor monitor;
    struct thread_group_member *members;
    size_t working, running;
    bool has_stopped;
    _Atomic(enum status) failure;
    struct error cause;
    _Alignas(CACHE_LINE_BYTES) _Atomic size_t arrived;
    _Atomic uint64_t barriers; /* That have opened. */
    _Atomic size_t sleepers;
    _Atomic uint64_t spins_from; /* The count of barriers at which to try spinning again. */
};

/* Call thread_group_end afterwards, whatever the result. */
MUST_USE enum status thread_group_start(struct thread_group *group, struct error *err);
/* Waits for at most the time. True once all threads have ended, or one has failed. */
bool thread_group_wait(struct thread_group *group, uint64_t timeout_ms);
/* The first failure so far. Any thread. */
MUST_USE enum status thread_group_failure(const struct thread_group *group, struct error *err);
/* Interrupts those still running, and waits for them. */
void thread_group_end(struct thread_group *group);

/* For workers: STATUS_CANCELLED if the group has failed, or should stop. */
MUST_USE enum status thread_group_check(const struct thread_group *group, struct error *err);

/* For workers: waits for all the others. The last to come runs `action`, if there is one, while the
 * rest wait. If that succeeds, so does every thread's call. */
MUST_USE enum status thread_group_barrier(struct thread_group *group,
                                          enum status (*action)(void *context, struct error *err),
                                          struct error *err);
/* The same, but a thread calls `meanwhile` for as long as it waits and that returns true. */
MUST_USE enum status thread_group_busy_barrier(
    struct thread_group *group, enum status (*action)(void *context, struct error *err),
    bool (*meanwhile)(void *context, size_t worker), size_t worker, struct error *err);
