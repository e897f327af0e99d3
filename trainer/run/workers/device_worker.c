#include "trainer/run/workers/device_worker.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/exchange/pretrained_rows.h"
#include "trainer/graph/graph_text.h"
#include "trainer/run/checksum_relay.h"

#include <math.h>
#include <stdlib.h>

size_t worker_pool_senders(const struct job *job, size_t threads)
{
    return job->train.mode == TRAIN_ASYNC ? threads : 1;
}

enum status worker_pool_launch(struct worker_pool *pool, size_t worker, const struct batch *batch,
                               const float *const *rows, const float *dense, struct error *err)
{
    struct program_output *output = &pool->workers[worker].output;
    struct program_input input = {batch, rows, dense};
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_FETCH);
    TRY(pool->replicas != NULL ? replicas_train(pool->replicas, worker, &input, output, err)
                               : program_start_training(pool->program, worker, &input, err));
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}

/* A model can be ruined long before its loss overflows. The first batch sets the scale, since
 * unscaled inputs or labels make any loss large; squared errors also vary far more. */
static enum status check_loss(const struct worker_pool *pool, struct device_worker *worker,
                              struct error *err)
{
    const struct program_output *output = &worker->output;
    if (!isfinite(output->loss_sum)) {
        return FAIL(err, STATUS_DIVERGED, "the loss is %s",
                    isnan(output->loss_sum) ? "NaN" : "infinite");
    }
    double loss = output->weight > 0 ? output->loss_sum / output->weight : 0;
    double growth_max = pool->setup->job->model.task == TASK_REGRESSION ? 1e16 : 1e5;
    worker->first_loss = worker->first_loss > 0 ? worker->first_loss : loss;
    if (loss > growth_max * fmax(worker->first_loss, 1)) {
        return FAIL(err, STATUS_DIVERGED, "the loss has grown from %.3g to %.3g",
                    worker->first_loss, loss);
    }
    return STATUS_OK;
}

enum status worker_pool_collect(struct worker_pool *pool, size_t worker, const struct batch *batch,
                                struct error *err)
{
    struct program_output *output = &pool->workers[worker].output;
    if (pool->replicas == NULL) {
        TRY(program_finish(pool->program, worker, output, err));
    }
    TRY(check_loss(pool, &pool->workers[worker], err));
    if (batch->rows > 0) {
        pretraining_freeze(pool->setup, batch, output);
        progress_add(pool->progress, batch, output);
    }
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}

static enum status work(void *context, size_t worker, struct error *err)
{
    struct worker_pool *pool = context;
    stopwatch_start(&pool->workers[worker].stopwatch, pool->setup->job->train.debug);
    enum status status = pool->mode->work(pool, worker, err);
    if (status == STATUS_DIVERGED) {
        uint64_t batches = progress_batches(pool->progress) - pool->first_batches;
        uint64_t steps =
            pool->setup->job->train.mode == TRAIN_SYNC ? batches / pool->threads : batches;
        error_set(err,
                  "training diverged at step %" PRIu64 ": %s; lower the learning rates, or scale "
                  "the dense columns (data.dense_transform: log1p)",
                  pool->first_step + steps + 1, err->message);
    }
    return status;
}

static enum status conclude(void *context, size_t worker, struct error *err)
{
    struct worker_pool *pool = context;
    progress_tick(pool->progress);
    return transfer_signal(&pool->workers[worker].push, MESSAGE_COMPLETE, 0, err);
}

static enum status init_worker(const struct worker_pool *pool, struct device_worker *worker,
                               struct error *err)
{
    const struct setup *setup = pool->setup;
    for (size_t i = 0; i < COUNT_OF(worker->batches); i++) {
        TRY(transfer_init(&worker->fetches[i], pool->store, err));
        worker->batches[i] = batch_create(setup->features, setup->job->train.batch_size);
        if (worker->batches[i] == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    worker->dense = memory_aligned(setup->parameters.dense_floats, sizeof(float));
    return worker->dense == NULL ? FAIL_NO_MEMORY(err)
                                 : transfer_init(&worker->push, pool->store, err);
}

static void fini_worker(struct device_worker *worker)
{
    for (size_t i = 0; i < COUNT_OF(worker->batches); i++) {
        transfer_fini(&worker->fetches[i]);
        batch_destroy(worker->batches[i]);
    }
    transfer_fini(&worker->push);
    free(worker->dense);
}

static enum status open_feed(struct worker_pool *pool, struct error *err)
{
    const struct job *job = pool->setup->job;
    const struct session *session = &pool->store->session;
    /* A job that meets after each epoch has all the earlier ones behind it. */
    uint64_t floor = job->train.eval_each_epoch && !job->data.watch
                         ? position_make(MAX_OF(session->epochs, 1) - 1, 0)
                         : 0;
    uint64_t positions[JOB_THREADS_MAX];
    for (size_t i = 0; i < pool->threads; i++) {
        positions[i] = MAX_OF(session->marks[i % session->join.workers], floor);
    }
    struct feed_options options = {.rank = session->join.rank,
                                   .trainers = session->join.trainers,
                                   .workers = pool->threads,
                                   .batch_size = job->train.batch_size,
                                   .epochs = MIN_OF(session->epochs, job->train.epochs),
                                   .training = true,
                                   .first_positions = positions};
    if (checksums_are_taken(pool->dataset)) {
        options.report = checksum_relay_report;
        options.report_context = pool->report = call_create(pool->store->link, false);
        if (pool->report == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return feed_create(pool->dataset, pool->setup->features, &options, &pool->feed, err);
}

enum status worker_pool_start(struct worker_pool *pool, struct error *err)
{
    static const struct mode *const modes[] = {
        [TRAIN_ASYNC] = &async_mode, [TRAIN_SYNC] = &sync_mode, [TRAIN_GEO] = &geo_mode};
    if (checksums_are_taken(pool->dataset)) {
        TRY(checksum_relay_exchange(&pool->store->session, pool->dataset, err));
    }
    pool->first_step = pool->store->session.step;
    pool->first_batches = progress_batches(pool->progress);
    pool->workers = calloc(pool->threads, sizeof *pool->workers);
    if (pool->workers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < pool->threads; i++) {
        TRY(init_worker(pool, &pool->workers[i], err));
    }
    const struct job_train *train = &pool->setup->job->train;
    pool->mode = train->dense_sync == DENSE_SYNC_NCCL ? &nccl_mode : modes[train->mode];
    TRY(pool->mode->init(pool, err));
    if (train->debug) {
        TRY(report_start_timing(pool->program, err));
    }
    TRY(open_feed(pool, err));
    TRY(progress_start(pool->progress, pool->feed, pool->store->session.epochs, err));
    pool->group = (struct thread_group){.size = pool->threads,
                                        .work = work,
                                        .conclude = conclude,
                                        .context = pool,
                                        .feed = pool->feed,
                                        .link = pool->store->link};
    pool->has_group = true;
    return thread_group_start(&pool->group, err);
}

enum status worker_pool_await_model(struct worker_pool *pool, struct error *err)
{
    return pool->mode->await_model == NULL ? STATUS_OK : pool->mode->await_model(pool, err);
}

void worker_pool_end(struct worker_pool *pool)
{
    if (pool->has_group) {
        thread_group_end(&pool->group);
    }
    if (pool->shared != NULL) {
        pool->mode->fini(pool);
    }
    progress_stop(pool->progress);
    if (pool->has_group && pool->setup->job->train.debug) {
        stopwatch_log(pool);
    }
    if (pool->feed != NULL) {
        if (feed_skipped_rows(pool->feed) > 0) {
            log_warning("skipped %" PRIu64 " bad rows", feed_skipped_rows(pool->feed));
        }
        feed_destroy(pool->feed);
    }
    call_destroy(pool->report);
    for (size_t i = 0; pool->workers != NULL && i < pool->threads; i++) {
        fini_worker(&pool->workers[i]);
    }
    free(pool->workers);
}
