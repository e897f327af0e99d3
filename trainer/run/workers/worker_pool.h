/* worker_pool.h: runs a trainer's device workers, from one agreed point in the job until the data
 * ends or something fails. After a rollback they start anew. The main thread only. */
#pragma once

#include "trainer/run/workers/device_worker.h"

extern const struct mode geo_mode;

/* Streams of sends from each trainer. Only in async mode does each worker have its own. */
size_t worker_pool_senders(const struct job *job, size_t threads);

/* Starts the workers; the last to run out of data sends complete. Call worker_pool_end afterwards,
 * whatever the result. */
MUST_USE enum status worker_pool_start(struct worker_pool *pool, struct error *err);
void worker_pool_end(struct worker_pool *pool);

/* Rank 0's main thread, before a save: returns once the shards hold the whole model. That stays so
 * until the job is next released. */
MUST_USE enum status worker_pool_await_model(struct worker_pool *pool, struct error *err);
