/* async_worker.h: the parts of async mode, which is Hogwild: each worker fetches, computes and
 * sends on its own, and each gradient is applied on arrival. Each kind of trainer puts them in its
 * own order. A `slot` is one of the worker's two batches. The worker's thread only. */
#pragma once

#include "trainer/run/workers/device_worker.h"
#include "trainer/run/workers/slow_start.h"

void async_init_start(const struct worker_pool *pool, struct slow_start *start);
/* Trains until the slow start is over, or until STATUS_END. */
MUST_USE enum status async_start_slowly(struct worker_pool *pool, size_t index,
                                        struct slow_start *start, struct error *err);

/* Parses the worker's next batch that has any rows, and starts fetching for it. STATUS_END after
 * the last. */
MUST_USE enum status async_fetch(struct worker_pool *pool, size_t index, size_t slot,
                                 bool with_dense, struct error *err);
/* Waits for the rows, and starts the batch. `dense` is NULL if it was fetched with them. */
MUST_USE enum status async_launch(struct worker_pool *pool, size_t index, size_t slot,
                                  const float *dense, struct error *err);
/* Waits for the batch, and starts sending its gradient. */
MUST_USE enum status async_send(struct worker_pool *pool, size_t index, size_t slot,
                                struct error *err);
/* Takes the status that the worker's loop ended with. At STATUS_END it waits for the last send. */
MUST_USE enum status async_end(struct worker_pool *pool, size_t index, enum status status,
                               struct error *err);
