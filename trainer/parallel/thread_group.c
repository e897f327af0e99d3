#include "trainer/parallel/thread_group.h"

#include "common/base/clock.h"
#include "common/base/cpu.h"

#include <sched.h>
#include <stdlib.h>

enum {
    /* A thread that sleeps is slow to wake, and tends to wake on its waker's core. */
    SPIN_US = 2000,
    PAUSES_PER_YIELD = 64,
    /* A yield that takes so long has gone to another program. On such a busy machine, sleeping is
     * the quicker way back to a core. */
    SLOW_YIELD_US = 1500,
    BARRIERS_ASLEEP = 32
};

struct thread_group_member {
    struct thread_group *group;
    size_t index;
    struct thread thread;
};

/* Any thread. The first failure is the one that is kept. */
static void thread_group_fail(struct thread_group *group, enum status status,
                              const struct error *cause)
{
    monitor_lock(&group->monitor);
    if (group->failure == STATUS_OK) {
        group->cause = *cause;
        group->failure = status;
    }
    monitor_notify(&group->monitor);
    monitor_unlock(&group->monitor);
    feed_cancel(group->feed);
    link_interrupt(group->link, true);
}

enum status thread_group_check(const struct thread_group *group, struct error *err)
{
    return group->should_stop || group->failure != STATUS_OK
               ? FAIL(err, STATUS_CANCELLED, "interrupted")
               : STATUS_OK;
}

static void *run_member(void *argument)
{
    const struct thread_group_member *member = argument;
    struct thread_group *group = member->group;
    struct error err;
    enum status status = group->work(group->context, member->index, &err);
    if (status == STATUS_CANCELLED) {
        feed_cancel(group->feed); /* Another worker may be waiting for this one to catch up. */
    } else if (status != STATUS_OK) {
        thread_group_fail(group, status, &err);
    }
    monitor_lock(&group->monitor);
    group->has_stopped |= status != STATUS_OK;
    bool concludes = --group->working == 0 && !group->has_stopped && group->conclude != NULL;
    monitor_notify(&group->monitor);
    monitor_unlock(&group->monitor);

    if (concludes && (status = group->conclude(group->context, member->index, &err)) != STATUS_OK) {
        thread_group_fail(group, status, &err);
    }
    monitor_lock(&group->monitor);
    group->running--;
    monitor_notify(&group->monitor);
    monitor_unlock(&group->monitor);
    return NULL;
}

enum status thread_group_start(struct thread_group *group, struct error *err)
{
    monitor_init(&group->monitor);
    group->working = group->running = group->size;
    group->members = calloc(group->size, sizeof *group->members);
    if (group->members == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < group->size; i++) {
        struct thread_group_member *member = &group->members[i];
        *member = (struct thread_group_member){.group = group, .index = i};
        enum status status = thread_start(&member->thread, "sherd-worker", run_member, member, err);
        if (status != STATUS_OK) {
            monitor_lock(&group->monitor);
            group->working -= group->size - i;
            group->has_stopped = true;
            monitor_notify(&group->monitor);
            monitor_unlock(&group->monitor);
            return status;
        }
        if (group->binds) {
            thread_bind(&member->thread, i, group->size);
        }
    }
    return STATUS_OK;
}

bool thread_group_wait(struct thread_group *group, uint64_t timeout_ms)
{
    monitor_lock(&group->monitor);
    if (group->running > 0 && group->failure == STATUS_OK && timeout_ms > 0) {
        monitor_wait_ms(&group->monitor, timeout_ms);
    }
    bool is_over = group->running == 0 || group->failure != STATUS_OK;
    monitor_unlock(&group->monitor);
    return is_over;
}

enum status thread_group_failure(const struct thread_group *group, struct error *err)
{
    enum status status = group->failure;
    if (status != STATUS_OK) {
        *err = group->cause;
    }
    return status;
}

void thread_group_end(struct thread_group *group)
{
    /* A group that has ended well leaves the link alone: another may be using it. */
    bool interrupts = !thread_group_wait(group, 0) || group->failure != STATUS_OK;
    if (interrupts) {
        thread_group_fail(group, STATUS_CANCELLED, &(struct error){"interrupted"});
    }
    for (size_t i = 0; group->members != NULL && i < group->size; i++) {
        thread_join(&group->members[i].thread);
    }
    if (interrupts) {
        link_interrupt(group->link, false);
    }
    free(group->members);
    monitor_fini(&group->monitor);
}

static enum status open_barrier(struct thread_group *group,
                                enum status (*action)(void *context, struct error *err),
                                struct error *err)
{
    double start_s = group->serial_seconds == NULL ? 0 : clock_seconds();
    if (action != NULL) {
        TRY(action(group->context, err));
    }
    if (group->serial_seconds != NULL) {
        *group->serial_seconds += clock_seconds() - start_s;
    }
    group->arrived = 0;
    group->barriers++;
    if (group->sleepers > 0) {
        monitor_lock(&group->monitor);
        monitor_notify(&group->monitor);
        monitor_unlock(&group->monitor);
    }
    return STATUS_OK;
}

static void spin_at(struct thread_group *group, uint64_t barrier)
{
    for (double start_s = clock_seconds(), now_s = start_s; now_s - start_s < SPIN_US * 1e-6;) {
        for (int i = 0; i < PAUSES_PER_YIELD; i++) {
            if (group->barriers != barrier) {
                return;
            }
            cpu_relax();
        }
        double before_s = now_s;
        sched_yield();
        now_s = clock_seconds();
        if (now_s - before_s > SLOW_YIELD_US * 1e-6) {
            group->spins_from = barrier + BARRIERS_ASLEEP;
            return;
        }
    }
}

/* A thread that has ended will never come. A failure alone is no reason to leave: the action may be
 * running, and may leave work to all. */
static void sleep_at(struct thread_group *group, uint64_t barrier)
{
    monitor_lock(&group->monitor);
    group->sleepers++;
    while (group->barriers == barrier && group->working == group->size) {
        monitor_wait(&group->monitor);
    }
    group->sleepers--;
    monitor_unlock(&group->monitor);
}

enum status thread_group_barrier(struct thread_group *group,
                                 enum status (*action)(void *context, struct error *err),
                                 struct error *err)
{
    return thread_group_busy_barrier(group, action, NULL, 0, err);
}

enum status thread_group_busy_barrier(struct thread_group *group,
                                      enum status (*action)(void *context, struct error *err),
                                      bool (*meanwhile)(void *context, size_t worker),
                                      size_t worker, struct error *err)
{
    uint64_t barrier = group->barriers;
    if (++group->arrived == group->size) {
        return open_barrier(group, action, err);
    }
    while (meanwhile != NULL && group->barriers == barrier && meanwhile(group->context, worker)) {
    }
    if (group->spins && barrier >= group->spins_from) {
        spin_at(group, barrier);
    }
    if (group->barriers == barrier) {
        sleep_at(group, barrier);
    }
    return group->barriers != barrier ? STATUS_OK : FAIL(err, STATUS_CANCELLED, "interrupted");
}
