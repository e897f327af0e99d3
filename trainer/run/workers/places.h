/* places.h: the beginning and the end of a pool's replicas. */
#pragma once

#include "trainer/run/workers/device_worker.h"

/* In a mode's `init`: makes pool->replicas, which its `fini` destroys, connects and tests them,
 * and broadcasts rank 0's `row` if they are resident. Fills in the options' step and deadline. */
MUST_USE enum status places_join(struct worker_pool *pool, struct replicas_options options,
                                 const float *row, struct error *err);
/* A worker's last call, with the status that it ends with, which is returned. Does nothing in a
 * pool with no replicas. */
enum status places_leave(struct worker_pool *pool, size_t place, enum status status,
                         const struct error *err);

/* For workers, after `step` steps and before the next. Rank 0 may evaluate while the job is held,
 * and allocating CUDA memory beside a collective can deadlock, so its GPUs sit the hold out. */
MUST_USE enum status places_await_release(const struct worker_pool *pool, uint64_t step,
                                          struct error *err);

/* For lookouts, on any thread: STATUS_CANCELLED once nobody wants the collective any more. */
MUST_USE enum status places_check(const struct worker_pool *pool, struct error *err);
