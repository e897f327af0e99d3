#include "common/base/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

enum status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                         void *argument, struct error *err)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int result = pthread_create(&thread->handle, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (result != 0) {
        errno = result;
        return FAIL_ERRNO(err, STATUS_IO, "cannot start the %s thread", name);
    }
    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(thread->handle, short_name);
    thread->running = true;
    return STATUS_OK;
}

void thread_bind(struct thread *thread, size_t index, size_t count)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || (size_t)CPU_COUNT(&cores) != count) {
        return;
    }
    for (size_t core = 0, seen = 0; seen < count; core++) {
        if (CPU_ISSET(core, &cores) && seen++ != index) {
            CPU_CLR(core, &cores);
        }
    }
    pthread_setaffinity_np(thread->handle, sizeof cores, &cores);
}

void thread_join(struct thread *thread)
{
    if (thread->running) {
        pthread_join(thread->handle, NULL);
        thread->running = false;
    }
}

static struct timespec time_after(clockid_t clock, uint64_t timeout_ms)
{
    struct timespec until;
    clock_gettime(clock, &until);
    uint64_t nanoseconds = (uint64_t)until.tv_nsec + timeout_ms % 1000 * 1000000;
    until.tv_sec += (time_t)(timeout_ms / 1000 + nanoseconds / 1000000000);
    until.tv_nsec = (long)(nanoseconds % 1000000000);
    return until;
}

bool thread_join_within(struct thread *thread, uint64_t timeout_ms)
{
    struct timespec until = time_after(CLOCK_REALTIME, timeout_ms);
    thread->running = thread->running && pthread_timedjoin_np(thread->handle, NULL, &until) != 0;
    return !thread->running;
}

void monitor_init(struct monitor *monitor)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    /* Threads that leave a barrier come for a lock together, and hold it too briefly to sleep. */
    monitor->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

void monitor_fini(struct monitor *monitor)
{
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

void monitor_lock(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
}

void monitor_unlock(struct monitor *monitor)
{
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_wait(struct monitor *monitor)
{
    pthread_cond_wait(&monitor->changed, &monitor->mutex);
}

void monitor_wait_ms(struct monitor *monitor, uint64_t timeout_ms)
{
    struct timespec until = time_after(CLOCK_MONOTONIC, timeout_ms);
    pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &until);
}

void monitor_notify(struct monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
}
