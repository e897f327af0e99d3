/* Async mode: Hogwild. Each worker fetches, computes and sends on its own, and each gradient is
 * applied on arrival. */
#include "trainer/run/pull_dense_worker.h"
#include "trainer/run/workers/device_worker.h"
#include "trainer/run/workers/slow_start.h"

#include <stdlib.h>

struct async_state {
    struct slow_start start;
    struct pull_dense_worker *puller; /* NULL if embedded. */
};

/* Parses the worker's next batch that has any rows. */
static enum status read_next(struct worker_pool *pool, size_t index, size_t slot, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    do {
        TRY(feed_next(pool->feed, index, worker->batches[slot], err));
    } while (worker->batches[slot]->rows == 0);
    stopwatch_lap(&worker->stopwatch, STAGE_READ);
    return STATUS_OK;
}

static enum status fetch_next(struct worker_pool *pool, size_t index, size_t slot,
                              struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(read_next(pool, index, slot, err));
    return transfer_fetch(&worker->fetches[slot], worker->batches[slot]->tables,
                          !pool->store->is_remote, READ_TRAINING, err);
}

/* Without a `puller`, the dense parameters were fetched with the rows. */
static enum status launch(struct worker_pool *pool, size_t index, size_t slot,
                          struct pull_dense_worker *puller, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    struct transfer *fetch = &worker->fetches[slot];
    const float *dense = worker->dense;
    TRY(transfer_wait(fetch, err));
    if (puller != NULL) {
        TRY(pull_dense_get(puller, index, &dense, err));
    } else {
        transfer_read_dense(fetch, worker->dense);
    }
    return worker_pool_launch(pool, index, worker->batches[slot], fetch->values, dense, err);
}

static enum status send_gradient(struct worker_pool *pool, size_t index, size_t slot,
                                 struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    const struct async_state *state = pool->shared;
    const struct batch *batch = worker->batches[slot];
    TRY(worker_pool_collect(pool, index, batch, err));
    const struct program_output *output = &worker->output;
    TRY(transfer_wait(&worker->push, err));
    TRY(transfer_point_at(&worker->push, batch->tables, output->row_gradients,
                          output->dense_gradient, err));
    transfer_send(&worker->push, &(struct message){.kind = WRITE_GRADIENT,
                                                   .worker = index,
                                                   .sequence = batch->position,
                                                   .steps = 1,
                                                   .weight = output->weight / output->unit});
    if (state->puller != NULL) {
        pull_dense_count_send(state->puller);
    }
    stopwatch_lap(&worker->stopwatch, STAGE_UPDATE);
    return STATUS_OK;
}

/* One batch from parameters that are as fresh as can be, until its gradient has been applied. */
static enum status train_fresh(struct worker_pool *pool, size_t index, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(thread_group_check(&pool->group, err));
    TRY(transfer_fetch(&worker->fetches[0], worker->batches[0]->tables, true, READ_TRAINING, err));
    TRY(launch(pool, index, 0, NULL, err));
    TRY(send_gradient(pool, index, 0, err));
    return transfer_wait(&worker->push, err);
}

static enum status start_slowly(struct worker_pool *pool, size_t index, struct error *err)
{
    struct async_state *state = pool->shared;
    TRY(slow_start_begin(&state->start, pool->workers[index].push.call, &pool->group, err));
    while (!slow_start_is_over(&state->start)) {
        TRY(read_next(pool, index, 0, err));
        slow_start_enter(&state->start);
        enum status status = train_fresh(pool, index, err);
        slow_start_leave(&state->start);
        TRY(status);
    }
    return STATUS_OK;
}

static bool is_on_gpu(const struct worker_pool *pool)
{
    return pool->setup->job->train.device == DEVICE_CUDA;
}

/* Whether the next batch's rows should travel while this one computes. Embedded on the CPU, there
 * is no latency to hide, and a batch is best trained while it is still in the cache. */
static bool looks_ahead(const struct worker_pool *pool)
{
    return (pool->store->is_remote || is_on_gpu(pool)) && pool->setup->job->train.prefetch;
}

/* The embedded store reads rows only when they are awaited, so that is done at once. */
static enum status fetch_ahead(struct worker_pool *pool, size_t index, size_t slot,
                               struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(fetch_next(pool, index, slot, err));
    if (!pool->store->is_remote) {
        TRY(transfer_wait(&worker->fetches[slot], err));
    }
    stopwatch_lap(&worker->stopwatch, STAGE_FETCH);
    return STATUS_OK;
}

static enum status work(void *context, size_t index, struct error *err)
{
    struct worker_pool *pool = context;
    struct device_worker *worker = &pool->workers[index];
    const struct async_state *state = pool->shared;
    bool is_ahead = looks_ahead(pool);
    enum status status = start_slowly(pool, index, err);
    status = status == STATUS_OK ? fetch_next(pool, index, 0, err) : status;
    for (size_t slot = 0; status == STATUS_OK;) {
        /* A GPU starts first, and computes meanwhile. The CPU needs this thread. */
        if (is_on_gpu(pool)) {
            TRY(launch(pool, index, slot, state->puller, err));
        }
        status = is_ahead ? fetch_ahead(pool, index, 1 - slot, err) : STATUS_OK;
        if (status != STATUS_OK && status != STATUS_END) {
            return status;
        }
        TRY(thread_group_check(&pool->group, err));
        if (!is_on_gpu(pool)) {
            TRY(launch(pool, index, slot, state->puller, err));
        }
        TRY(send_gradient(pool, index, slot, err));
        if (is_ahead) {
            slot = 1 - slot;
        } else {
            status = fetch_next(pool, index, slot, err);
        }
    }
    return status == STATUS_END ? transfer_wait(&worker->push, err) : status;
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    struct async_state *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    const struct store *store = pool->store;
    const struct message *join = &store->session.join;
    slow_start_init(&state->start, pool->threads, join->rank, join->trainers, pool->first_step);
    return store->is_remote ? pull_dense_create(store, pool->threads, &state->puller, err)
                            : STATUS_OK;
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

const struct mode async_mode = {.init = init, .fini = fini, .work = work};
