#include "trainer/run/workers/async_worker.h"

static enum status read_next(struct worker_pool *pool, size_t index, size_t slot, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    do {
        TRY(feed_next(pool->feed, index, worker->batches[slot], err));
    } while (worker->batches[slot]->rows == 0);
    stopwatch_lap(&worker->stopwatch, STAGE_READ);
    return STATUS_OK;
}

enum status async_fetch(struct worker_pool *pool, size_t index, size_t slot, bool with_dense,
                        struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(read_next(pool, index, slot, err));
    return transfer_fetch(&worker->fetches[slot], worker->batches[slot]->tables, with_dense,
                          READ_TRAINING, err);
}

enum status async_launch(struct worker_pool *pool, size_t index, size_t slot, const float *dense,
                         struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    struct transfer *fetch = &worker->fetches[slot];
    TRY(thread_group_check(&pool->group, err));
    TRY(transfer_wait(fetch, err));
    if (dense == NULL) {
        transfer_read_dense(fetch, worker->dense);
        dense = worker->dense;
    }
    return device_worker_launch(pool, index, worker->batches[slot], fetch->values, dense, err);
}

enum status async_send(struct worker_pool *pool, size_t index, size_t slot, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    const struct batch *batch = worker->batches[slot];
    TRY(device_worker_collect(pool, index, batch, err));
    const struct program_output *output = &worker->output;
    TRY(transfer_wait(&worker->push, err));
    TRY(transfer_point_at(&worker->push, batch->tables, output->row_gradients,
                          output->dense_gradient, err));
    transfer_send(&worker->push, &(struct send_request){.kind = WRITE_GRADIENT,
                                                        .worker = index,
                                                        .sequence = batch->position,
                                                        .steps = 1,
                                                        .weight = output->weight / output->unit});
    stopwatch_lap(&worker->stopwatch, STAGE_UPDATE);
    return STATUS_OK;
}

/* One batch from parameters that are as fresh as can be, until its gradient has been applied. */
static enum status train_fresh(struct worker_pool *pool, size_t index, struct error *err)
{
    struct device_worker *worker = &pool->workers[index];
    TRY(transfer_fetch(&worker->fetches[0], worker->batches[0]->tables, true, READ_TRAINING, err));
    TRY(async_launch(pool, index, 0, NULL, err));
    TRY(async_send(pool, index, 0, err));
    return transfer_wait(&worker->push, err);
}

void async_init_start(const struct worker_pool *pool, struct slow_start *start)
{
    const struct session *session = &pool->store->session;
    slow_start_init(start, pool->threads, session->join.rank, session->join.trainers,
                    pool->first_step);
}

enum status async_start_slowly(struct worker_pool *pool, size_t index, struct slow_start *start,
                               struct error *err)
{
    TRY(slow_start_begin(start, pool->workers[index].push.call, &pool->group, err));
    while (!slow_start_is_over(start)) {
        TRY(read_next(pool, index, 0, err));
        slow_start_enter(start);
        enum status status = train_fresh(pool, index, err);
        slow_start_leave(start);
        TRY(status);
    }
    return STATUS_OK;
}

enum status async_end(struct worker_pool *pool, size_t index, enum status status, struct error *err)
{
    return status == STATUS_END ? transfer_wait(&pool->workers[index].push, err) : status;
}
