/* DistMultiTrainer: threads on tables that lie on servers. In async mode the next batch's rows
 * travel while this one computes, and a PullDenseWorker keeps the dense parameters fresh. */
#include "trainer/run/pull_dense_worker.h"
#include "trainer/run/trainer_ops.h"
#include "trainer/run/workers/async_worker.h"
#include "trainer/run/workers/sync_worker.h"

#include <stdlib.h>

/* The barrier goes out only when every server has the gradients. So a successor that finds it on
 * any server can simply repeat it. No fetch barrier is needed: the next step cannot be applied
 * before this trainer's next batch barrier, which comes after its reads. */
static enum status send_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct sync_state *state = pool->shared;
    for (size_t s = 0; s < state->subtree_count; s++) {
        struct send_request send = sync_send_of(pool, s);
        transfer_send(&state->subtrees[s].sums, &send);
    }
    for (size_t s = 0; s < state->subtree_count; s++) {
        TRY(transfer_wait(&state->subtrees[s].sums, err));
    }
    struct message barrier = {.type = MESSAGE_BATCH_BARRIER, .barrier.step = state->step++};
    call_start(state->barrier.call, &barrier, NULL);
    return STATUS_OK;
}

static enum status await_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    TRY(transfer_wait(&((struct sync_state *)pool->shared)->barrier, err));
    return thread_group_check(&pool->group, err);
}

/* The next step is read, indexed and asked for while the servers apply this one. */
static enum status take_sync_steps(void *context, size_t thread, struct error *err)
{
    struct worker_pool *pool = context;
    const struct sync_state *state = pool->shared;
    for (;;) {
        TRY(sync_read(pool, thread, err));
        TRY(thread_group_barrier(&pool->group, sync_turn, err));
        if (!state->has_step) {
            return thread_group_barrier(&pool->group, await_step, err);
        }
        TRY(sync_index(pool, thread, err));
        TRY(sync_fetch(pool, thread, err));
        TRY(thread_group_barrier(&pool->group, await_step, err));
        TRY(sync_await_rows(pool, thread, err));
        TRY(sync_barrier(pool, thread, sync_plan, err));
        TRY(sync_compute(pool, thread, err));
        TRY(thread_group_barrier(&pool->group, NULL, err));
        for (size_t s = 0; s < state->subtree_count; s++) {
            sync_sum(pool, thread, s);
        }
        TRY(sync_barrier(pool, thread, send_step, err));
    }
}

static enum status init_sync(struct worker_pool *pool, struct error *err)
{
    return sync_init(pool, false, err);
}

struct async_state {
    struct slow_start start;
    struct pull_dense_worker *puller;
};

static enum status launch(struct worker_pool *pool, size_t index, size_t slot, struct error *err)
{
    const struct async_state *state = pool->shared;
    const float *dense;
    TRY(transfer_wait(&pool->workers[index].fetches[slot], err));
    TRY(pull_dense_get(state->puller, index, &dense, err));
    return async_launch(pool, index, slot, dense, err);
}

static enum status send_gradient(struct worker_pool *pool, size_t index, size_t slot,
                                 struct error *err)
{
    const struct async_state *state = pool->shared;
    TRY(async_send(pool, index, slot, err));
    pull_dense_count_send(state->puller);
    return STATUS_OK;
}

static enum status train_in_turn(struct worker_pool *pool, size_t index, struct error *err)
{
    for (;;) {
        TRY(async_fetch(pool, index, 0, false, err));
        TRY(launch(pool, index, 0, err));
        TRY(send_gradient(pool, index, 0, err));
    }
}

/* The CPU computes on this thread, so the next fetch must go out first. A GPU starts first, and
 * computes meanwhile. */
static enum status prefetch(struct worker_pool *pool, size_t index, struct error *err)
{
    bool is_gpu = pool->setup->job->train.device == DEVICE_CUDA;
    TRY(async_fetch(pool, index, 0, false, err));
    for (size_t slot = 0;; slot = 1 - slot) {
        if (is_gpu) {
            TRY(launch(pool, index, slot, err));
        }
        enum status next = async_fetch(pool, index, 1 - slot, false, err);
        if (next != STATUS_OK && next != STATUS_END) {
            return next;
        }
        if (!is_gpu) {
            TRY(launch(pool, index, slot, err));
        }
        TRY(send_gradient(pool, index, slot, err));
        TRY(next);
    }
}

static enum status work(void *context, size_t index, struct error *err)
{
    struct worker_pool *pool = context;
    struct async_state *state = pool->shared;
    enum status status = async_start_slowly(pool, index, &state->start, err);
    if (status == STATUS_OK) {
        status = pool->setup->job->train.prefetch ? prefetch(pool, index, err)
                                                  : train_in_turn(pool, index, err);
    }
    return async_end(pool, index, status, err);
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    struct async_state *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    async_init_start(pool, &state->start);
    return pull_dense_create(pool->store, pool->threads, &state->puller, err);
}

static void fini(struct worker_pool *pool)
{
    struct async_state *state = pool->shared;
    if (state->puller != NULL) {
        pull_dense_destroy(state->puller);
    }
    slow_start_fini(&state->start);
    free(state);
}

_Static_assert(DENSE_STALENESS_MAX == 1, "async_lag gives this number, plus 1");

const struct trainer_ops dist_multi_trainer = {
    .sync_mode =
        &(const struct mode){
            .init = init_sync, .fini = sync_fini, .work = take_sync_steps, .binds_threads = true},
    .async_mode = &(const struct mode){.init = init, .fini = fini, .work = work},
    .async_lag = "and parameters lag by at most 2 batches a worker",
    .park_notice = "a server is stopping or is full: saving a checkpoint, then waiting for it"};
