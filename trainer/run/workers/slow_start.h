/* slow_start.h: lets an async job's workers in one by one.
 *
 * An adaptive optimizer's first steps are its largest. Taken from stale rows they overshoot, and
 * the huge gradients that follow slow it for good. So one worker trains at first. Every few
 * steps the next trainer begins, and every few batches of a trainer its next worker. */
#pragma once

#include "trainer/parallel/thread_group.h"

enum {
    SLOW_START_BATCHES_PER_ENTRY = 32, /* After so many, one more worker may train. */
    SLOW_START_BATCHES_PER_WORKER = 64 /* Its whole length. */
};

struct slow_start {
    struct monitor monitor;
    size_t workers, training;
    uint64_t rank, batches;
    bool has_begun;
};

/* For one of a job's `trainers`, which goes on from the job's `step`. */
void slow_start_init(struct slow_start *start, size_t workers, uint64_t rank, uint64_t trainers,
                     uint64_t step);
void slow_start_fini(struct slow_start *start);

/* Each worker calls it first, with an idle call. It waits for the lower ranks' head start. */
MUST_USE enum status slow_start_begin(struct slow_start *start, struct call *call,
                                      const struct thread_group *group, struct error *err);
bool slow_start_is_over(struct slow_start *start);
/* Waits for a turn to train one batch. Call slow_start_leave after it, whatever the result. */
void slow_start_enter(struct slow_start *start);
void slow_start_leave(struct slow_start *start);
