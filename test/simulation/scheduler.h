/* scheduler.h: threads that run one at a time, in an order that a seed decides, on a clock that
 * moves only when they take turns. scheduler.c is linked in place of common/base's thread.c and
 * clock.c, so the product's code runs under it unchanged. */
#pragma once

#include "common/base/thread.h"

#define NEVER UINT64_MAX

/* What the threads of one simulated process share. */
struct process {
    bool is_killed;
};

/* The caller becomes the first thread. All others must have been joined. */
void scheduler_begin(uint64_t seed);
/* Below `bound`. */
uint64_t scheduler_draw(uint64_t bound);
uint64_t scheduler_now_us(void);

/* Lets others run until `object` is signalled, or until the time is `until_us`. */
void scheduler_wait(const void *object, uint64_t until_us);
void scheduler_signal(const void *object);

/* A new thread belongs to the process of the one that starts it. */
struct process *scheduler_process(void);
void scheduler_enter(struct process *process);
