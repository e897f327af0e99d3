#include "trainer/run/shift.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/graph/report.h"
#include "trainer/run/checksum_relay.h"
#include "trainer/run/pretraining.h"

#include <math.h>
#include <stdlib.h>

size_t shift_senders(const struct job *job, size_t threads)
{
    return job->train.mode == TRAIN_ASYNC ? threads : 1;
}

enum status shift_launch(struct shift *shift, size_t worker, const struct batch *batch,
                         const float *const *rows, const float *dense, struct error *err)
{
    struct program_output *output = &shift->workers[worker].output;
    struct program_input input = {batch, rows, dense};
    stopwatch_lap(&shift->workers[worker].stopwatch, STAGE_FETCH);
    TRY(shift->replicas != NULL ? replicas_train(shift->replicas, worker, &input, output, err)
                                : program_start_training(shift->program, worker, &input, err));
    stopwatch_lap(&shift->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}

/* A model can be ruined long before its loss overflows. The first batch sets the scale, since
 * unscaled inputs or labels make any loss large; squared errors also vary far more. */
static enum status check_loss(const struct shift *shift, struct worker *worker, struct error *err)
{
    const struct program_output *output = &worker->output;
    if (!isfinite(output->loss_sum)) {
        return FAIL(err, STATUS_DIVERGED, "the loss is %s",
                    isnan(output->loss_sum) ? "NaN" : "infinite");
    }
    double loss = output->weight > 0 ? output->loss_sum / output->weight : 0;
    double growth_max = shift->setup->job->model.task == TASK_REGRESSION ? 1e16 : 1e5;
    worker->first_loss = worker->first_loss > 0 ? worker->first_loss : loss;
    if (loss > growth_max * fmax(worker->first_loss, 1)) {
        return FAIL(err, STATUS_DIVERGED, "the loss has grown from %.3g to %.3g",
                    worker->first_loss, loss);
    }
    return STATUS_OK;
}

enum status shift_collect(struct shift *shift, size_t worker, const struct batch *batch,
                          struct error *err)
{
    struct program_output *output = &shift->workers[worker].output;
    TRY(shift->replicas == NULL ? program_finish(shift->program, worker, output, err) : STATUS_OK);
    TRY(check_loss(shift, &shift->workers[worker], err));
    if (batch->rows > 0) {
        pretraining_freeze(shift->setup, batch, output);
        progress_add(shift->progress, batch, output);
    }
    stopwatch_lap(&shift->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}

static enum status work(void *context, size_t worker, struct error *err)
{
    struct shift *shift = context;
    stopwatch_start(&shift->workers[worker].stopwatch, shift->setup->job->train.debug);
    enum status status = shift->mode->work(shift, worker, err);
    if (status == STATUS_DIVERGED) {
        uint64_t batches = progress_batches(shift->progress) - shift->first_batches;
        uint64_t steps =
            shift->setup->job->train.mode == TRAIN_SYNC ? batches / shift->threads : batches;
        error_set(err,
                  "training diverged at step %" PRIu64 ": %s; lower the learning rates, or scale "
                  "the dense columns (data.dense_transform: log1p)",
                  shift->first_step + steps + 1, err->message);
    }
    return status;
}

static enum status conclude(void *context, size_t worker, struct error *err)
{
    struct shift *shift = context;
    progress_tick(shift->progress);
    return transfer_signal(&shift->workers[worker].push, MESSAGE_COMPLETE, 0, err);
}

static enum status init_worker(const struct shift *shift, struct worker *worker, struct error *err)
{
    const struct setup *setup = shift->setup;
    for (size_t i = 0; i < COUNT_OF(worker->batches); i++) {
        TRY(transfer_init(&worker->fetches[i], shift->store, err));
        worker->batches[i] = batch_create(setup->features, setup->job->train.batch_size);
        if (worker->batches[i] == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    worker->dense = memory_aligned(setup->parameters.dense_floats, sizeof(float));
    return worker->dense == NULL ? FAIL_NO_MEMORY(err)
                                 : transfer_init(&worker->push, shift->store, err);
}

static void fini_worker(struct worker *worker)
{
    for (size_t i = 0; i < COUNT_OF(worker->batches); i++) {
        transfer_fini(&worker->fetches[i]);
        batch_destroy(worker->batches[i]);
    }
    transfer_fini(&worker->push);
    free(worker->dense);
}

static enum status open_feed(struct shift *shift, struct error *err)
{
    const struct job *job = shift->setup->job;
    const struct session *session = &shift->store->session;
    /* A job that meets after each epoch has all the earlier ones behind it. */
    uint64_t floor = job->train.eval_each_epoch && !job->data.watch
                         ? position_make(MAX_OF(session->epochs, 1) - 1, 0)
                         : 0;
    uint64_t positions[JOB_THREADS_MAX];
    for (size_t i = 0; i < shift->threads; i++) {
        positions[i] = MAX_OF(session->marks[i % session->join.workers], floor);
    }
    struct feed_options options = {.rank = session->join.rank,
                                   .trainers = session->join.trainers,
                                   .workers = shift->threads,
                                   .batch_size = job->train.batch_size,
                                   .epochs = MIN_OF(session->epochs, job->train.epochs),
                                   .training = true,
                                   .first_positions = positions};
    if (checksums_are_taken(shift->dataset)) {
        options.report = checksum_relay_report;
        options.report_context = shift->report = call_create(shift->store->link, false);
        if (shift->report == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return feed_create(shift->dataset, shift->setup->features, &options, &shift->feed, err);
}

enum status shift_start(struct shift *shift, struct error *err)
{
    static const struct mode *const modes[] = {
        [TRAIN_ASYNC] = &async_mode, [TRAIN_SYNC] = &sync_mode, [TRAIN_GEO] = &geo_mode};
    if (checksums_are_taken(shift->dataset)) {
        TRY(checksum_relay_exchange(&shift->store->session, shift->dataset, err));
    }
    shift->first_step = shift->store->session.step;
    shift->first_batches = progress_batches(shift->progress);
    shift->workers = calloc(shift->threads, sizeof *shift->workers);
    if (shift->workers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < shift->threads; i++) {
        TRY(init_worker(shift, &shift->workers[i], err));
    }
    const struct job_train *train = &shift->setup->job->train;
    shift->mode = train->dense_sync == DENSE_SYNC_NCCL ? &nccl_mode : modes[train->mode];
    TRY(shift->mode->init(shift, err));
    TRY(train->debug ? report_start_timing(shift->program, err) : STATUS_OK);
    TRY(open_feed(shift, err));
    TRY(progress_start(shift->progress, shift->feed, shift->store->session.epochs, err));
    shift->crew = (struct crew){.size = shift->threads,
                                .work = work,
                                .conclude = conclude,
                                .context = shift,
                                .feed = shift->feed,
                                .link = shift->store->link};
    shift->has_crew = true;
    return crew_start(&shift->crew, err);
}

enum status shift_await_model(struct shift *shift, struct error *err)
{
    return shift->mode->await_model == NULL ? STATUS_OK : shift->mode->await_model(shift, err);
}

void shift_end(struct shift *shift)
{
    if (shift->has_crew) {
        crew_end(&shift->crew);
    }
    if (shift->shared != NULL) {
        shift->mode->fini(shift);
    }
    progress_stop(shift->progress);
    if (shift->has_crew && shift->setup->job->train.debug) {
        stopwatch_log(shift);
    }
    if (shift->feed != NULL) {
        if (feed_skipped_rows(shift->feed) > 0) {
            log_warning("skipped %" PRIu64 " bad rows", feed_skipped_rows(shift->feed));
        }
        feed_destroy(shift->feed);
    }
    call_destroy(shift->report);
    for (size_t i = 0; shift->workers != NULL && i < shift->threads; i++) {
        fini_worker(&shift->workers[i]);
    }
    free(shift->workers);
}
