/* Sync mode on GPUs, with the dense parameters on the shards. Each GPU is one worker. The rows'
 * gradients are summed here, and the dense ones by NCCL.
 *
 * No fetch barrier is sent. The next step cannot be applied before this trainer's next batch
 * barrier, which comes after its reads, so the batch barrier already says as much. */
#include "common/table/weight_unit.h"
#include "trainer/run/workers/places.h"
#include "trainer/run/workers/step_sum.h"
#include "trainer/run/workers/worker_pool.h"

#include <stdlib.h>

struct sync_state {
    uint64_t step;
    size_t slot; /* Which of each worker's two batches is this step's. */
    struct step_sum sum;
    const float *reduced; /* The dense gradient, where there are replicas. */
    double reduced_unit;
    struct transfer push;

    /* One copy of the dense parameters serves all workers; the first to need it reads it in. */
    pthread_mutex_t dense_lock;
    struct transfer dense_fetch;
    bool dense_is_read;
    float *dense;
};

static enum status ask_for_dense(struct sync_state *state, struct error *err)
{
    state->dense_is_read = false;
    return transfer_fetch(&state->dense_fetch, NULL, true, READ_TRAINING, err);
}

static enum status await_dense(struct sync_state *state, struct error *err)
{
    pthread_mutex_lock(&state->dense_lock);
    enum status status = transfer_wait(&state->dense_fetch, err);
    if (status == STATUS_OK && !state->dense_is_read) {
        transfer_read_dense(&state->dense_fetch, state->dense);
        state->dense_is_read = true;
    }
    pthread_mutex_unlock(&state->dense_lock);
    return status;
}

/* In the step's unit, which is a lone GPU's own. */
static const float *sum_dense(struct worker_pool *pool)
{
    struct sync_state *state = pool->shared;
    const struct device_worker *only = &pool->workers[0];
    if (pool->replicas == NULL) {
        return only->batches[state->slot]->rows > 0 ? only->output.dense_gradient : NULL;
    }
    weight_unit_convert((float *)state->reduced, pool->setup->parameters.dense_floats,
                        state->reduced_unit, step_sum_unit(pool, state->slot));
    return state->reduced;
}

/* Run by the last worker to finish its batch. */
static enum status finish_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct sync_state *state = pool->shared;
    TRY(step_sum_send(&state->sum, pool, state->slot, sum_dense(pool), &state->push, err));
    /* The barrier goes out only when every server has the gradients. So a successor that finds it
     * on any server can simply repeat it. */
    TRY(transfer_wait(&state->push, err));
    TRY(transfer_signal(&state->push, MESSAGE_BATCH_BARRIER, state->step, err));
    state->step++;
    state->slot = 1 - state->slot;
    TRY(thread_group_check(&pool->group, err));
    return ask_for_dense(state, err);
}

static enum status reduce(struct worker_pool *pool, size_t index, struct error *err)
{
    struct sync_state *state = pool->shared;
    struct stopwatch *stopwatch = &pool->workers[index].stopwatch;
    const float *gradient;
    struct replicas_totals totals;
    TRY(replicas_reduce(pool->replicas, index, &gradient, &totals, err));
    if (index == 0) {
        state->reduced = gradient;
        state->reduced_unit = totals.unit;
    }
    stopwatch->collectives = totals.collectives;
    stopwatch_lap(stopwatch, STAGE_REDUCE);
    return STATUS_OK;
}

static enum status take_steps(struct worker_pool *pool, size_t index, struct error *err)
{
    struct sync_state *state = pool->shared;
    struct device_worker *worker = &pool->workers[index];
    struct transfer *fetch = &worker->fetches[0];
    enum status status = feed_next(pool->feed, index, worker->batches[0], err);
    while (status == STATUS_OK) {
        const struct batch *batch = worker->batches[state->slot];
        TRY(places_await_release(pool, state->step, err));
        TRY(transfer_fetch(fetch, batch->rows > 0 ? batch->tables : NULL, false, READ_TRAINING,
                           err));
        status = feed_next(pool->feed, index, worker->batches[1 - state->slot], err);
        if (status != STATUS_OK && status != STATUS_END) {
            return status;
        }
        stopwatch_lap(&worker->stopwatch, STAGE_READ);
        TRY(transfer_wait(fetch, err));
        TRY(await_dense(state, err));
        if (batch->rows > 0 || pool->replicas != NULL) {
            TRY(device_worker_launch(pool, index, batch, fetch->values, state->dense, err));
            if (pool->replicas != NULL) {
                TRY(reduce(pool, index, err));
            }
            TRY(device_worker_collect(pool, index, batch, err));
        }
        TRY(thread_group_barrier(&pool->group, finish_step, err));
        stopwatch_lap(&worker->stopwatch, STAGE_UPDATE);
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status work(void *pool, size_t index, struct error *err)
{
    return places_leave(pool, index, take_steps(pool, index, err), err);
}

static enum status look(void *pool, bool has_arrived, struct error *err)
{
    (void)has_arrived;
    return places_check(pool, err);
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    struct sync_state *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    pthread_mutex_init(&state->dense_lock, NULL);
    state->step = pool->first_step;
    state->dense = memory_aligned(pool->setup->parameters.dense_floats, sizeof(float));
    if (state->dense == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(transfer_init(&state->push, pool->store, err));
    TRY(transfer_init(&state->dense_fetch, pool->store, err));
    if (pool->threads > 1) {
        TRY(places_join(pool, (struct replicas_options){.lookout = {look, pool}}, NULL, err));
    }
    return ask_for_dense(state, err);
}

static void fini(struct worker_pool *pool)
{
    struct sync_state *state = pool->shared;
    replicas_destroy(pool->replicas);
    step_sum_fini(&state->sum);
    transfer_fini(&state->push);
    transfer_fini(&state->dense_fetch);
    free(state->dense);
    pthread_mutex_destroy(&state->dense_lock);
    free(state);
}

const struct mode gpu_sync_mode = {.init = init, .fini = fini, .work = work};
