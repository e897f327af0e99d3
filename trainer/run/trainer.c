#include "trainer/run/trainer.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_members.h"
#include "common/client/session_save.h"
#include "common/client/session_synchronize.h"
#include "trainer/data/infer/data_warnings.h"
#include "trainer/eval/retrieval.h"
#include "trainer/job/retrieval_job.h"
#include "trainer/run/last_save.h"
#include "trainer/run/resume.h"
#include "trainer/run/save.h"
#include "trainer/run/supervisor.h"
#include "trainer/run/validation.h"
#include "trainer/run/workers/gpu_sync_worker.h"

#include <math.h>

static struct workers share_of(const struct trainer *trainer)
{
    const struct session *session = &trainer->store.session;
    return session->has_synchronized
               ? workers_among(trainer->job, session->place, session->members, trainer->threads)
               : workers_of(trainer->job, trainer->options->rank, trainer->threads);
}

static enum status check_rank(struct trainer *trainer, struct error *err)
{
    const struct job *job = trainer->job;
    size_t rank = trainer->options->rank;
    const char *obstacle = workers_fixed_by(job);
    if (obstacle == NULL && dataset_reads_stdin(trainer->train)) {
        obstacle = "standard input";
    }
    trainer->is_elastic = obstacle == NULL;
    if (obstacle != NULL && rank >= job->cluster.trainers) {
        return FAIL(err, STATUS_INVALID,
                    "rank %zu is out of range: cluster.trainers is %" PRIu64
                    ", and %s allows no further trainers",
                    rank, job->cluster.trainers, obstacle);
    }
    if (rank >= workers_ranks_max(job)) {
        return FAIL(err, STATUS_INVALID,
                    "rank %zu is out of range: the job has work for %zu trainers at most, so give "
                    "this one a free rank below that",
                    rank, workers_ranks_max(job));
    }
    return STATUS_OK;
}

/* Those of its pool. trainer->threads counts its places, of which an elastic trainer has enough for
 * the largest share. */
static size_t pool_threads(const struct trainer *trainer)
{
    const struct trainer_options *options = trainer->options;
    if (workers_share_gpus(trainer->job)) {
        return gpu_sync_threads(trainer->job, options->rank, options->cores);
    }
    size_t useful = MAX_OF(THREADS_PER_SLICE * share_of(trainer).count, 1);
    return trainer->is_elastic && trainer->job->train.threads == 0
               ? MIN_OF(trainer->threads, useful)
               : trainer->threads;
}

/* Checks everything that needs no peer: the settings, the model and the data. */
static enum status initialize(struct trainer *trainer, struct error *err)
{
    const struct job *job = trainer->job;
    if (job->cluster.trainers > 1 && job->cluster.pservers.count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: several trainers need cluster.pservers; or use `trainer launch`",
                    job_origin(job, "cluster.trainers"));
    }
    TRY(store_check_replicas(job, err));
    TRY(setup_init(&trainer->setup, job, err));
    TRY(job->data.watch ? watcher_init(&trainer->rounds.watcher, job, err)
                        : dataset_open_train(job, &trainer->train, err));
    TRY(check_rank(trainer, err));
    if (trainer->options->rank == 0 && !job->data.watch) {
        TRY(data_warnings_log(trainer->train, trainer->setup.features, err));
    }
    TRY(dataset_open_eval(job, &trainer->eval, err));
    if (trainer->options->rank == 0 && trainer->eval != NULL && job_is_retrieval(job)) {
        return retrieval_check(&trainer->setup, trainer->eval, err);
    }
    return STATUS_OK;
}

/* Reaches the store, learns what the checkpoints say, and compiles the program for its places. */
static enum status init_trainer_env(struct trainer *trainer, struct error *err)
{
    const struct job *job = trainer->job;
    TRY(store_open(&trainer->store, job, &trainer->setup.parameters, err));
    trainer->store.session.stop = trainer->options->stop;
    trainer->dir = store_path(&trainer->store, &job->checkpoint.dir);
    TRY(resume_look_back(trainer, err));
    if (!trainer->was_finished) {
        const char *own_dir = trainer->store.session.starts_anew ? NULL : trainer->dir;
        TRY(warm_start_prepare(&trainer->setup, &trainer->store, own_dir, &trainer->settings, err));
    }
    struct program_options options = {.places = trainer->threads,
                                      .batch_size = share_of(trainer).slice_rows,
                                      .seed = job->seed,
                                      .rank = trainer->options->rank};
    options.slices = workers_share_gpus(job) ? gpu_sync_slices(job, options.rank) : 1;
    return trainer->was_finished
               ? STATUS_OK
               : program_compile(job, trainer->setup.model, &options, &trainer->program, err);
}

/* Says how this rank will take part in the job. */
static enum status init_other_env(struct trainer *trainer, struct error *err)
{
    const struct job *job = trainer->job;
    struct session *session = &trainer->store.session;
    session->init_from = store_path(&trainer->store, &job->checkpoint.init_from);
    session->every_steps = trainer->dir == NULL ? 0 : job->checkpoint.every.steps;
    session->keep = job->checkpoint.keep;
    session->full_every = job->checkpoint.full_every;
    session->eval_steps = job->train.eval_steps;
    session->may_go_on = trainer->options->resume;
    session->reloads = job->train.early_stopping > 0;
    session->hooks = resume_hooks(trainer);

    struct join_request *join = &session->join;
    join->rank = trainer->options->rank;
    join->trainers = job->cluster.trainers;
    join->workers = worker_pool_senders(job, trainer->threads);
    join->sync = job->train.mode == TRAIN_SYNC;
    join->supervised = true;
    join->ranks_max = trainer->is_elastic ? workers_ranks_max(job) : 0;
    join->failover_ms = job->cluster.failover_after_ms;
    join->replicas = store_has_placement(job) ? job->cluster.replicas : 0;
    join->settings = buffer_bytes(&trainer->settings);
    TEXT_COPY(join->name, job->name);
    return TEXT_COPY(join->dir, trainer->dir)
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID, "checkpoint.dir is over %d bytes long", DIR_BYTES - 1);
}

static void announce_cores(const struct trainer *trainer)
{
    const struct job *job = trainer->job;
    struct workers share = share_of(trainer);
    bool has_more = job->cluster.trainers * MAX_OF(trainer->options->cores, trainer->threads) >
                    THREADS_PER_SLICE * share.all;
    log_info("sync mode: batches of %" PRIu64 " in %zu slice%s, so the job can use %zu cores%s",
             job->train.batch_size, share.all, share.all == 1 ? "" : "s",
             THREADS_PER_SLICE * share.all,
             has_more ? "; to use more, raise train.batch_size or train.virtual_workers, which "
                        "changes the model"
                      : "");
    if (job->cluster.trainers > share.all) {
        log_warning("only %zu of the %" PRIu64 " trainers will have rows to train", share.all,
                    job->cluster.trainers);
    }
}

static void announce_gpus(const struct trainer *trainer)
{
    const struct job *job = trainer->job;
    size_t slices = share_of(trainer).all;
    size_t gpus = job->cluster.trainers * trainer->threads;
    log_info("sync mode: batches of %" PRIu64 " in %zu slice%s, on %zu GPU%s",
             job->train.batch_size, slices, slices == 1 ? "" : "s", gpus, gpus == 1 ? "" : "s");
    if (gpus > slices) {
        log_warning("only %zu of the %zu GPUs will have rows to train; raise train.batch_size or "
                    "train.virtual_workers, which changes the model",
                    slices, gpus);
    }
}

static void announce(const struct trainer *trainer)
{
    const struct job *job = trainer->job;
    log_info("job %s: %" PRIu64 " x %zu threads, %zu servers, %s kernels", job->name,
             job->cluster.trainers, pool_threads(trainer), job->cluster.pservers.count,
             job->train.device == DEVICE_CUDA ? "CUDA" : cpu_level_name(cpu_level()));
    program_announce_precision(trainer->program);
    if (workers_share_gpus(job)) {
        announce_gpus(trainer);
    } else if (workers_are_virtual(job)) {
        announce_cores(trainer);
    } else if (job->train.mode == TRAIN_GEO) {
        log_info("geo mode: trading differences every %" PRIu64 " batches of each worker",
                 job->train.geo_steps);
    } else {
        log_info("async mode: batches of %" PRIu64 ", %s", job->train.batch_size,
                 trainer->ops->async_lag);
    }
    if (job->cluster.trainers > 1 && !trainer->is_elastic) {
        log_info("with %s, no other trainer can take over from one that is away",
                 workers_fixed_by(job));
    }
    if (trainer->dir == NULL) {
        log_info("no checkpoint.dir is set, so the model will not be saved");
    }
}

static const struct mode *mode_of(const struct trainer *trainer)
{
    const struct job_train *train = &trainer->job->train;
    const struct mode *modes[] = {
        [TRAIN_ASYNC] = trainer->ops->async_mode,
        [TRAIN_SYNC] = workers_share_gpus(trainer->job) ? &gpu_sync_mode : trainer->ops->sync_mode,
        [TRAIN_GEO] = &geo_mode};
    return modes[train->mode];
}

static void note_share(struct trainer *trainer)
{
    struct workers share = share_of(trainer);
    if (share.first != trainer->told_share.first || share.count != trainer->told_share.count) {
        log_info("from step %" PRIu64 ", this trainer has %zu of the %zu slices of each batch",
                 trainer->store.session.step, share.count, share.all);
    }
    trainer->told_share = share;
}

static enum status run_workers(struct trainer *trainer, enum outcome *outcome, struct error *err)
{
    activity_set_phase(ACTIVITY_JOINING);
    enum status status = trainer->job->data.watch
                             ? rounds_open(trainer, err)
                             : session_synchronize(&trainer->store.session, err);
    if (status != STATUS_OK) {
        return rounds_note_start(trainer, status, err);
    }
    note_share(trainer);
    struct worker_pool pool = {.setup = &trainer->setup,
                               .dataset = trainer->train,
                               .store = &trainer->store,
                               .program = trainer->program,
                               .progress = &trainer->progress,
                               .threads = pool_threads(trainer),
                               .cores = trainer->options->cores,
                               .share = share_of(trainer),
                               .mode = mode_of(trainer)};
    status = rounds_note_start(trainer, worker_pool_start(&pool, err), err);
    if (status == STATUS_OK) {
        status = supervise(trainer, &pool, outcome, err);
    }
    worker_pool_end(&pool);
    if (trainer->progress.weight > 0) {
        trainer->summary->loss = progress_loss(&trainer->progress);
    }
    return status;
}

/* The save comes before the evaluation: bad eval data must lose nothing. */
static enum status conclude(struct trainer *trainer, struct error *err)
{
    bool saves = trainer->dir != NULL;
    if (trainer->job->train.early_stopping > 0 && !trainer->stops_early) {
        /* The last model may be the best, which the last manifest must say. */
        if (saves) {
            TRY(save_now(trainer, REASON_ON_THE_WAY, err));
        }
        TRY(validation_run(trainer, trainer->summary->steps, err));
    }
    trainer->has_parted = true;
    if (saves) {
        TRY(save_now(trainer, REASON_FINISHED, err));
    }
    enum status status = trainer->eval == NULL ? STATUS_OK : validation_sum_up(trainer, err);
    /* The other ranks may have seen the last checkpoint and left, so there is no going back. */
    while (status == STATUS_STALE && saves) {
        log_warning("%s; evaluating the checkpoint instead", err->message);
        status = validation_run_saved(trainer, err);
    }
    return status;
}

/* Rank 0, once all ranks have completed. */
static enum status review(struct trainer *trainer, enum outcome *outcome, struct error *err)
{
    struct session *session = &trainer->store.session;
    if (trainer->job->train.eval_each_epoch && !trainer->stops_early &&
        session->epochs < trainer->job->train.epochs) {
        TRY(validation_run(trainer, trainer->summary->steps, err));
    }
    if (trainer->stops_early || session->epochs >= trainer->job->train.epochs) {
        *outcome = OUTCOME_FINISHED;
        return conclude(trainer, err);
    }
    if (workers_pause_for_peaks(trainer->job)) {
        TRY(validation_note_peaks(trainer, session->epochs, err));
    }
    *outcome = OUTCOME_NEXT_EPOCH;
    return session_advance(session, workers_next_pause(trainer->job, session->epochs + 1), err);
}

/* Trains for as long as the servers stay in one generation. */
static enum status run_generation(struct trainer *trainer, enum outcome *outcome, struct error *err)
{
    trainer->has_parted = false;
    enum status status = run_workers(trainer, outcome, err);
    if (status == STATUS_OK && *outcome == OUTCOME_ALL_COMPLETE) {
        status = review(trainer, outcome, err);
    }
    if (status == STATUS_STALE && trainer->options->rank != 0) {
        /* Only rank 0 knows whether any work is lost. */
        if (!session_was_regrouped(&trainer->store.session)) {
            log_info("%s; going on from what rank 0 loads", err->message);
        }
    } else if (status == STATUS_STALE) {
        log_warning("%s; rolling back to %s", err->message,
                    trainer->dir != NULL ? "the last checkpoint" : "the start");
    }
    if (status == STATUS_STALE || status == STATUS_END) {
        *outcome = status == STATUS_END ? OUTCOME_FINISHED : OUTCOME_ROLLED_BACK;
        return STATUS_OK;
    }
    if (status != STATUS_OK && !trainer->has_parted) {
        last_save_before_failing(trainer, status);
    }
    return status;
}

static enum status run(struct trainer *trainer, struct error *err)
{
    if (!trainer->options->is_quiet) {
        announce(trainer);
    }
    const char *log_dir = trainer->job->train.log_dir.local;
    if (log_dir != NULL && trainer->options->rank == 0) {
        TRY(tensorboard_open(&trainer->log, log_dir, err));
    }
    trainer->told_share = share_of(trainer);
    TRY(session_join(&trainer->store.session, err));
    for (enum outcome outcome = OUTCOME_NEXT_EPOCH; outcome != OUTCOME_FINISHED;) {
        TRY(run_generation(trainer, &outcome, err));
    }
    return STATUS_OK;
}

static enum status acknowledge_finished(struct trainer *trainer, struct error *err)
{
    bool has_trained = trainer->store.session.has_synchronized;
    if (!trainer->options->is_quiet && !has_trained) {
        log_info("this job has already finished, at %s/step-%" PRIu64
                 "; raise train.epochs%s to go on, or pass --fresh to start again",
                 trainer->dir, trainer->summary->steps,
                 trainer->job->train.early_stopping > 0 ? " or train.early_stopping" : "");
    }
    if (trainer->options->rank != 0) {
        return STATUS_OK;
    }
    resume_seal(trainer);
    return has_trained && trainer->eval != NULL ? validation_run_saved(trainer, err) : STATUS_OK;
}

/* The other servers do not know, and other ranks may be waiting for them. */
static bool a_server_is_full(struct session *session)
{
    struct job_state state;
    struct error unused;
    session->patience_ms = LAST_LOOK_MS;
    return session->joined && session_state(session, &state, &unused) == STATUS_NO_MEMORY;
}

static void finalize(struct trainer *trainer, enum status status, const struct error *err)
{
    /* After any other failure the servers keep the tables, for this rank's successor. */
    if ((status_exit_code(status) >= 2 && !trainer->store.session.spares_tables) ||
        (status == STATUS_NO_MEMORY && a_server_is_full(&trainer->store.session))) {
        session_abort(&trainer->store.session, status, err);
    } else if (status == STATUS_OK && trainer->options->rank == 0) {
        session_finish(&trainer->store.session);
    }
    trainer->summary->rows = trainer->progress.rows;
    if (status == STATUS_OK && trainer->progress.rows > 0 && isnan(trainer->summary->loss)) {
        log_warning("every row had a weight of 0, so nothing was learned");
    }
    trainer->summary->seconds = trainer->progress.seconds;
    store_close(&trainer->store);
    program_destroy(trainer->program);
    program_destroy(trainer->eval_program);
    evaluation_fini(&trainer->best);
    tensorboard_close(&trainer->log);
    dataset_close(trainer->eval);
    dataset_close(trainer->train);
    rounds_fini(&trainer->rounds);
    buffer_fini(&trainer->settings);
    progress_fini(&trainer->progress);
    model_change_fini(&trainer->warm_start);
    setup_fini(&trainer->setup);
}

static enum status take_steps(struct trainer *trainer, struct error *err)
{
    TRY(initialize(trainer, err));
    if (trainer->options->on_ready != NULL) {
        trainer->options->on_ready();
    }
    TRY(init_trainer_env(trainer, err));
    TRY(init_other_env(trainer, err));
    if (!trainer->was_finished) {
        TRY(run(trainer, err));
    }
    return trainer->was_finished ? acknowledge_finished(trainer, err) : STATUS_OK;
}

enum status trainer_train(const struct job *job, const struct trainer_options *options,
                          struct summary *summary, struct error *err)
{
    struct trainer trainer = {.ops = job->cluster.pservers.count == 0 ? &multi_trainer
                                                                      : &dist_multi_trainer,
                              .job = job,
                              .options = options,
                              .summary = summary};
    *summary = (struct summary){.loss = NAN};
    progress_init(&trainer.progress, job, options->progress);
    enum status status = take_steps(&trainer, err);
    finalize(&trainer, status, err);
    return status;
}
