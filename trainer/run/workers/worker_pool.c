#include "trainer/run/workers/worker_pool.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/graph/graph_text.h"
#include "trainer/run/workers/checksum_relay.h"
#include "trainer/run/workers/sync_worker.h"

#include <stdlib.h>

size_t worker_pool_senders(const struct job *job, size_t threads)
{
    if (workers_are_virtual(job)) {
        return sync_senders(job);
    }
    return job->train.mode == TRAIN_ASYNC ? threads : 1;
}

static enum status work(void *context, size_t worker, struct error *err)
{
    struct worker_pool *pool = context;
    stopwatch_start(&pool->workers[worker].stopwatch, pool->setup->job->train.debug);
    enum status status = pool->mode->work(pool, worker, err);
    if (status == STATUS_DIVERGED) {
        uint64_t batches = progress_batches(pool->progress) - pool->first_batches;
        uint64_t steps = pool->setup->job->train.mode == TRAIN_SYNC
                             ? batches / MAX_OF(pool->share.count, 1)
                             : batches;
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
    for (size_t i = 0; i < COUNT_OF(worker->batches) && !workers_are_virtual(setup->job); i++) {
        TRY(transfer_init(&worker->fetches[i], pool->store, err));
        worker->batches[i] = batch_create(setup->features, pool->share.slice_rows);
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

/* Where a worker goes on. In sync mode a trainer may have fewer sends than marks. */
static uint64_t position_of(const struct worker_pool *pool, size_t worker)
{
    const struct job *job = pool->setup->job;
    const struct session *session = &pool->store->session;
    if (pool->share.count == 0) {
        return position_make(JOB_EPOCHS_MAX + 1, 0);
    }
    uint64_t mark = session->marks[job->train.mode == TRAIN_ASYNC ? worker : 0];
    /* A job that meets after each epoch has all the earlier ones behind it. */
    bool meets = workers_meet_each_epoch(job) && !job->data.watch;
    return meets ? MAX_OF(mark, position_make(MAX_OF(session->epochs, 1) - 1, 0)) : mark;
}

static enum status open_feed(struct worker_pool *pool, uint64_t *positions, struct error *err)
{
    const struct job *job = pool->setup->job;
    const struct workers *share = &pool->share;
    struct feed_options options = {.workers = MAX_OF(share->count, 1),
                                   .first_worker = MIN_OF(share->first, share->all - 1),
                                   .all_workers = share->all,
                                   .turn_rows = share->turn_rows,
                                   .batch_size = share->slice_rows,
                                   .epochs = MIN_OF(pool->store->session.epochs, job->train.epochs),
                                   .training = true,
                                   .first_positions = positions};
    for (size_t i = 0; i < options.workers; i++) {
        positions[i] = position_of(pool, i);
    }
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
    TRY(pool->mode->init(pool, err));
    if (train->debug) {
        TRY(report_start_timing(pool->program, err));
    }
    uint64_t *positions = calloc(pool->share.count + 1, sizeof *positions);
    enum status status = positions == NULL ? FAIL_NO_MEMORY(err) : open_feed(pool, positions, err);
    free(positions);
    TRY(status);
    TRY(progress_start(pool->progress, pool->feed, pool->store->session.epochs, err));
    pool->group =
        (struct thread_group){.size = pool->threads,
                              .work = work,
                              .conclude = conclude,
                              .context = pool,
                              .feed = pool->feed,
                              .link = pool->store->link,
                              .spins = pool->threads <= pool->cores,
                              .binds = pool->mode->binds_threads,
                              .serial_seconds = train->debug ? &pool->serial_seconds : NULL};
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
        struct stopwatch sum = {0};
        for (size_t i = 0; i < pool->threads; i++) {
            stopwatch_add(&sum, &pool->workers[i].stopwatch);
        }
        stopwatch_log(&sum, pool->program, pool->threads, pool->serial_seconds);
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
