/* gpu_sync_worker.h: sync mode on GPUs. The pool's threads do the host's work, as in gpu_batch.h,
 * and each GPU has one more that only drives it:
 *
 *   host   fetch |  read, index and pack the next step  | sum | write rows | fetch
 *   GPU          |  forward, backward, all-reduce       |     | update dense
 *
 * Rows are fetched only once the step before has been written, so none is ever stale. */
#pragma once

#include "trainer/run/workers/device_worker.h"

extern const struct mode gpu_sync_mode;

/* The most slices that one of a trainer's GPUs takes in a step. */
size_t gpu_sync_slices(const struct job *job, size_t rank);
/* The threads for the host's work. */
size_t gpu_sync_threads(const struct job *job, size_t rank, size_t cores);
