/* MultiTrainer: threads on tables that lie in this process. A fetch has no latency to hide, and a
 * batch is best trained while it is still in the cache. */
#include "trainer/run/trainer_ops.h"
#include "trainer/run/workers/async_worker.h"
#include "trainer/run/workers/sync_worker.h"

#include <stdlib.h>

/* Waits while the job is held. Once the step is claimed, nothing may keep a part from its write. */
static enum status claim_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    const struct sync_state *state = pool->shared;
    struct send_request send = sync_send_of(pool, 0);
    send.own_parts = pool->threads;
    transfer_send(&state->subtrees[0].sums, &send);
    TRY(transfer_wait(&state->subtrees[0].sums, err));
    return sync_turn(pool, err);
}

static enum status plan_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    TRY(thread_group_check(&pool->group, err));
    return sync_plan(pool, err);
}

/* Each thread sums and applies the rows that it has read, so no row moves between cores, and it
 * may read its rows for the next step while others still write theirs. */
static enum status take_sync_steps(void *context, size_t thread, struct error *err)
{
    struct worker_pool *pool = context;
    const struct sync_state *state = pool->shared;
    TRY(sync_read(pool, thread, err));
    TRY(thread_group_barrier(&pool->group, sync_turn, err));
    while (state->has_step) {
        TRY(sync_index(pool, thread, err));
        TRY(sync_read_own(pool, thread, err));
        TRY(sync_barrier(pool, thread, plan_step, err));
        TRY(sync_compute(pool, thread, err));
        TRY(sync_read(pool, thread, err));
        TRY(sync_barrier(pool, thread, claim_step, err));
        TRY(sync_write_own(pool, thread, err));
        if (pool->setup->job->table.ttl != 0) {
            TRY(thread_group_barrier(&pool->group, NULL, err)); /* Rows expire as the step ends. */
        }
    }
    return STATUS_OK;
}

static enum status init_sync(struct worker_pool *pool, struct error *err)
{
    return sync_init(pool, true, err);
}

static enum status train_in_turn(struct worker_pool *pool, size_t index, struct error *err)
{
    for (;;) {
        TRY(async_fetch(pool, index, 0, true, err));
        TRY(async_launch(pool, index, 0, NULL, err));
        TRY(async_send(pool, index, 0, err));
    }
}

/* While a GPU computes, its thread reads the next batch and that batch's rows. */
static enum status read_beside_gpu(struct worker_pool *pool, size_t index, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(async_fetch(pool, index, 0, true, err));
    for (size_t slot = 0;; slot = 1 - slot) {
        TRY(async_launch(pool, index, slot, NULL, err));
        enum status next = async_fetch(pool, index, 1 - slot, true, err);
        next = next == STATUS_OK ? transfer_wait(&worker->fetches[1 - slot], err) : next;
        stopwatch_lap(&worker->stopwatch, STAGE_FETCH);
        if (next == STATUS_OK || next == STATUS_END) {
            TRY(async_send(pool, index, slot, err));
        }
        TRY(next);
    }
}

static enum status work(void *context, size_t index, struct error *err)
{
    struct worker_pool *pool = context;
    const struct job_train *train = &pool->setup->job->train;
    enum status status = async_start_slowly(pool, index, pool->shared, err);
    if (status == STATUS_OK) {
        status = train->device == DEVICE_CUDA && train->prefetch ? read_beside_gpu(pool, index, err)
                                                                 : train_in_turn(pool, index, err);
    }
    return async_end(pool, index, status, err);
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    if ((pool->shared = calloc(1, sizeof(struct slow_start))) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    async_init_start(pool, pool->shared);
    return STATUS_OK;
}

static void fini(struct worker_pool *pool)
{
    slow_start_fini(pool->shared);
    free(pool->shared);
}

const struct trainer_ops multi_trainer = {
    .sync_mode =
        &(const struct mode){.init = init_sync, .fini = sync_fini, .work = take_sync_steps},
    .async_mode = &(const struct mode){.init = init, .fini = fini, .work = work},
    .async_lag = "each applied at once",
    .park_notice = "memory is near its limit: saving a checkpoint"};
