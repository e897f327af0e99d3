/* thread.h: threads, and a lock with a condition. */
#pragma once

#include "common/base/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts as {0}. */
struct thread {
    pthread_t handle;
    bool running;
};

/* The new thread has all signals blocked, so they reach the main thread, and a write to a closed
 * socket is an error instead of a SIGPIPE. `name` is cut to 15 bytes. */
MUST_USE enum status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                                  void *argument, struct error *err);
/* Does nothing if the thread was never started, or was joined before. */
/* Binds it to the `index`th core that the caller may use, if there are just `count` of those. Linux
 * tends to wake a thread on its waker's core, above all in a virtual machine, and threads that
 * should work side by side then take turns while a core idles. */
void thread_bind(struct thread *thread, size_t index, size_t count);
void thread_join(struct thread *thread);
/* The same, but false if the thread still runs after the time. */
bool thread_join_within(struct thread *thread, uint64_t timeout_ms);

/* A mutex, and one condition that means "something has changed". */
struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
};

void monitor_init(struct monitor *monitor);
void monitor_fini(struct monitor *monitor);
void monitor_lock(struct monitor *monitor);
void monitor_unlock(struct monitor *monitor);
/* Both need the lock, and may return early: check the condition again. */
void monitor_wait(struct monitor *monitor);
void monitor_wait_ms(struct monitor *monitor, uint64_t timeout_ms);
/* Wakes every waiter. */
void monitor_notify(struct monitor *monitor);
