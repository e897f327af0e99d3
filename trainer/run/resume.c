#include "trainer/run/resume.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_catalog.h"
#include "common/client/session_save.h"
#include "common/client/session_verify.h"
#include "trainer/data/row_index.h"
#include "trainer/exchange/pretrained_rows.h"
#include "trainer/model/stored_settings.h"
#include "trainer/run/data_changes.h"
#include "trainer/run/last_save.h"

#include <stdlib.h>

static enum status describe(struct trainer *trainer, struct error *err)
{
    buffer_clear(&trainer->settings);
    setup_describe(&trainer->setup, &trainer->settings);
    const struct job *job = trainer->job;
    buffer_printf(&trainer->settings, TRAIN_FILES_KEY "=%s\n" WORKERS_KEY "=%zu\n",
                  job->data.watch ? "watched" : dataset_identity(trainer->train),
                  workers_of(job, 0, trainer->threads).all);
    if (job->train.mode != TRAIN_SYNC) {
        buffer_printf(&trainer->settings, TRAINERS_KEY "=%" PRIu64 "\n" THREADS_KEY "=%zu\n",
                      job->cluster.trainers, trainer->threads);
    }
    if (trainer->job->train.early_stopping > 0) {
        buffer_printf(&trainer->settings, EVAL_FILES_KEY "=%s\n", dataset_identity(trainer->eval));
    }
    return trainer->settings.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status check_consent(const struct trainer *trainer, const struct manifest *manifest,
                                 bool *has_changed, struct error *err)
{
    struct buffer changes = {0};
    *has_changed =
        stored_settings_changes(manifest, buffer_bytes(&trainer->settings), &changes) > 0;
    error_set(err,
              "the job has changed since %s/step-%" PRIu64
              " was saved: %s%.450s. Pass --resume to go "
              "on from its weights, or --fresh to train a new model",
              trainer->dir, manifest->step, trainer->changed_file, buffer_text(&changes));
    buffer_fini(&changes);
    return *has_changed && !trainer->options->resume ? STATUS_INVALID : STATUS_OK;
}

/* Nobody will load the checkpoint of a finished job, so it is read through before it is trusted. */
static enum status check_finished(void *context, const struct manifest *manifest, struct error *err)
{
    struct trainer *trainer = context;
    bool has_changed;
    TRY(check_consent(trainer, manifest, &has_changed, err));
    if (!has_changed && stored_settings_is_finished(manifest, trainer->job)) {
        TRY(session_verify(&trainer->store.session, trainer->dir, manifest, err));
        trainer->was_finished = true;
        trainer->summary->steps = manifest->step;
        trainer->summary->table_rows = manifest_lookup_rows(manifest);
    }
    return STATUS_OK;
}

static enum status check_same_workers(const struct trainer *trainer,
                                      const struct manifest *manifest, struct error *err)
{
    uint64_t stored = stored_settings_integer(manifest, WORKERS_KEY);
    size_t workers = workers_of(trainer->job, 0, trainer->threads).all;
    if (stored == 0 || stored == workers || manifest->finished || trainer->options->resume) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s/step-%" PRIu64 " was saved with %" PRIu64 " workers, and the job now has %zu. "
                "Pass --resume to go on from the start of its epoch",
                trainer->dir, manifest->step, stored, workers);
}

static bool has_changed(const struct trainer *trainer, const struct manifest *manifest)
{
    struct error unused;
    bool result;
    (void)check_consent(trainer, manifest, &result, &unused);
    return result;
}

/* Under --fresh, only from an unfinished run that the same command began. */
static bool may_go_on_from(const struct trainer *trainer, const struct manifest *manifest)
{
    return !trainer->options->fresh ||
           (manifest->run.fresh == trainer->store.session.fresh_key && !manifest->finished);
}

/* Whether the run goes on from the directory's newest checkpoint, or is to replace it. */
static bool goes_on_from(struct trainer *trainer, const struct manifest *manifest)
{
    struct session *session = &trainer->store.session;
    const struct trainer_options *options = trainer->options;
    bool says = options->rank == 0;
    if (!options->fresh) {
        bool gives_way = manifest->cause == SAVE_PROVISIONAL && !options->resume &&
                         has_changed(trainer, manifest);
        if (gives_way && says) {
            log_info("the job has changed since bad input ended its first run, so it starts again");
        }
        return !gives_way;
    }
    if (!may_go_on_from(trainer, manifest)) {
        return false;
    }
    if (has_changed(trainer, manifest)) {
        session->join.fresh = FRESH_ALWAYS;
        return false;
    }
    if (says) {
        log_info("--fresh began the unfinished run in %s with these settings and data, so it goes "
                 "on; to start again, use another checkpoint.dir or seed",
                 trainer->dir);
    }
    return true;
}

static enum status read_newest(void *context, const struct manifest *manifest, struct error *err)
{
    struct trainer *trainer = context;
    trainer->store.session.newest_run = manifest->run.id;
    trainer->store.session.newest_step = manifest->step;
    if (may_go_on_from(trainer, manifest)) {
        TRY(data_changes_find(trainer, manifest, err));
        TRY(describe(trainer, err));
    }
    trainer->store.session.starts_anew = !goes_on_from(trainer, manifest);
    if (trainer->store.session.starts_anew) {
        return STATUS_OK;
    }
    TRY(check_finished(trainer, manifest, err));
    if (trainer->job->train.mode == TRAIN_SYNC) {
        return check_same_workers(trainer, manifest, err);
    }
    /* Here the batches depend on the count of threads, so a run keeps the one that it began with.
     */
    uint64_t threads = stored_settings_integer(manifest, THREADS_KEY);
    if (threads >= 1 && threads <= JOB_THREADS_MAX && threads != trainer->threads) {
        if (!trainer->was_finished && !trainer->options->is_quiet) {
            log_info("keeping the checkpoint's %" PRIu64
                     " threads, so that the batches stay the same",
                     threads);
        }
        trainer->threads = threads;
    }
    return describe(trainer, err);
}

static enum status look(struct trainer *trainer,
                        enum status (*use)(void *, const struct manifest *, struct error *),
                        struct error *err)
{
    if (trainer->dir == NULL) {
        return STATUS_OK;
    }
    enum status status = session_try_checkpoints(&trainer->store.session, trainer->dir, NULL, false,
                                                 use, trainer, err);
    return status == STATUS_END ? STATUS_OK : status;
}

enum status resume_look_back(struct trainer *trainer, struct error *err)
{
    TRY(data_changes_start(trainer, err));
    trainer->threads = setup_threads(&trainer->setup, trainer->options->cores);
    if (workers_are_virtual(trainer->job) && !workers_share_gpus(trainer->job) &&
        trainer->job->train.threads == 0) {
        struct workers share = workers_of(trainer->job, trainer->options->rank, 1);
        size_t slices = trainer->is_elastic ? share.all : share.count;
        trainer->threads = MIN_OF(trainer->threads, MAX_OF(THREADS_PER_SLICE * slices, 1));
    }
    TRY(describe(trainer, err));
    struct session *session = &trainer->store.session;
    session->fresh_key = stored_settings_fresh_key(trainer->job, buffer_bytes(&trainer->settings));
    session->written_key = trainer->job->written_key;
    session->is_fresh = session->starts_anew = trainer->options->fresh;
    session->join.fresh = session->is_fresh ? session->fresh_key : 0;
    enum status status = look(trainer, read_newest, err);
    return status == STATUS_CORRUPT && session->is_fresh ? STATUS_OK : status;
}

static enum status plan(void *context, const struct manifest *manifest, bool is_warm_start,
                        uint64_t *marks, struct error *err)
{
    struct trainer *trainer = context;
    struct session *session = &trainer->store.session;
    const struct join_request *join = &session->join;
    if (!is_warm_start) {
        bool has_changed;
        TRY(check_consent(trainer, manifest, &has_changed, err));
        stored_settings_places(manifest, join->settings, marks, join->trainers * join->workers);
        session->validation = stored_settings_validation(manifest, trainer->job, join->settings);
        session->epochs = 0;
        for (size_t i = 0; i < join->trainers * join->workers; i++) {
            session->epochs = MAX_OF(session->epochs, position_epoch(marks[i]) + 1);
        }
        if (trainer->job->data.watch) {
            TRY(rounds_restore(trainer, manifest, err));
        }
    }
    model_change_fini(&trainer->warm_start);
    return model_change_init(&trainer->warm_start, &trainer->setup, manifest->settings, err);
}

static enum status check_own_finished(void *context, const struct manifest *manifest,
                                      struct error *err)
{
    const struct session *session = &((struct trainer *)context)->store.session;
    bool is_own =
        !session->starts_anew || (session->has_synchronized && manifest->run.id == session->run.id);
    return is_own ? check_finished(context, manifest, err) : STATUS_OK;
}

/* The job may have finished just as this rank was coming back to it. */
static enum status idle(void *context, struct error *err)
{
    struct trainer *trainer = context;
    enum status status =
        trainer->job->data.watch ? STATUS_OK : look(trainer, check_own_finished, err);
    if (status != STATUS_OK && !(status == STATUS_CORRUPT && trainer->store.session.starts_anew)) {
        return status;
    }
    return trainer->was_finished ? STATUS_END : STATUS_OK;
}

/* Broadcasts the dense variables' first values. Those that a checkpoint brought are kept. */
static enum status seed(void *context, struct error *err)
{
    struct trainer *trainer = context;
    /* A server may have died with the last commit done; the other ranks then leave. */
    TRY(idle(trainer, err));
    TRY(pretraining_seed(&trainer->setup, &trainer->store, trainer->options->stop, err));
    uint64_t *epochs = &trainer->store.session.epochs;
    *epochs = workers_next_pause(trainer->job, *epochs);
    trainer->stops_early = false;

    float *dense = memory_aligned(trainer->setup.parameters.dense_floats, sizeof(float));
    if (dense == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    model_first_values(trainer->setup.model, trainer->job->seed, dense);
    struct transfer push;
    enum status status = transfer_init(&push, &trainer->store, err);
    if (status == STATUS_OK) {
        status = warm_start_seed(&trainer->warm_start, &push, dense, err);
    }
    if (status == STATUS_OK) {
        status = transfer_point_at(&push, NULL, NULL, dense, err);
    }
    if (status == STATUS_OK) {
        transfer_send(&push, &(struct send_request){.kind = WRITE_FIRST, .weight = 1});
        status = transfer_wait(&push, err);
    }
    transfer_fini(&push);
    free(dense);
    return status;
}

static enum status park(void *trainer, struct error *err)
{
    return last_save_park(trainer, NULL, err);
}

/* Counting the rows may take a pass over the files, whose result the process keeps. */
static enum status prepare(void *context, struct error *err)
{
    const struct trainer *trainer = context;
    uint64_t rows;
    return trainer->job->data.shuffle
               ? row_index_count(trainer->train, trainer->options->stop, &rows, err)
               : STATUS_OK;
}

struct session_hooks resume_hooks(struct trainer *trainer)
{
    return (struct session_hooks){.context = trainer,
                                  .plan = plan,
                                  .seed = seed,
                                  .idle = idle,
                                  .park = park,
                                  .prepare = prepare,
                                  .checksums = data_changes_encode};
}

static enum status seal(void *session, const struct manifest *manifest, struct error *err)
{
    return session_seal(session, manifest, err);
}

void resume_seal(struct trainer *trainer)
{
    struct session *session = &trainer->store.session;
    struct error err;
    if ((session->joined || session_join(session, &err) == STATUS_OK) &&
        session_try_checkpoints(session, trainer->dir, &trainer->summary->steps, false, seal,
                                session, &err) == STATUS_IO) {
        log_warning("cannot clear out old checkpoint files: %s", err.message);
    }
}
