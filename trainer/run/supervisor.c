#include "trainer/run/trainer_private.h"

#include "common/base/clock.h"
#include "common/base/log.h"

#include <inttypes.h>

enum {
    POLL_MS = 50,
    WIND_DOWN_MS = 300,
    SAVE_RETRY_MS = 60000,
    LOG_INTERVAL_MS = 1000,
    FOLLOW_INTERVAL_MS = 1000,
    /* For a server that is stopping. */
    LAST_SAVE_TRIES = 3,
    LAST_SAVE_PAUSE_MS = 250,
    /* A rank that only asks for a save loses nothing by leaving, so it gives up early. */
    ASKING_PATIENCE_MS = 10000,
};

enum status supervisor_save(struct trainer *trainer, enum save_reason reason, struct error *err)
{
    struct session *session = &trainer->store.session;
    const _Atomic bool *stop = session->stop;
    double start_s = clock_seconds();
    struct saved saved;
    activity_set_phase(ACTIVITY_SAVING);
    session->stop = NULL;
    enum status status = session_save(session, reason, &saved, err);
    session->stop = stop;
    if (session_can_retry_save(status)) {
        return FAIL_WRAP(err, status, "cannot save a checkpoint");
    }
    if (status == STATUS_OK && saved.is_new) {
        report_checkpoint(trainer->options->json, trainer->dir, &saved, clock_seconds() - start_s);
    }
    return status;
}

/* Whether a new generation is only the next epoch. */
static bool has_advanced(const struct session *session, const struct message *state)
{
    return state->phase == PHASE_RUNNING && state->epochs > session->epochs;
}

static enum status watch_across_epochs(struct session *session, struct message *state,
                                       struct error *err)
{
    enum status status = session_watch(session, state, err);
    if (status == STATUS_STALE && has_advanced(session, state)) {
        session->link->generation = state->generation;
        session->epochs = state->epochs;
        return STATUS_OK;
    }
    return status;
}

/* Only rank 0 can save, so any other asks it to, and stays until it has. */
static enum status ask_for_save(struct trainer *trainer, enum status failure, struct error *err)
{
    struct session *session = &trainer->store.session;
    struct message state = {0};
    session->patience_ms = ASKING_PATIENCE_MS;
    TRY(watch_across_epochs(session, &state, err));
    TRY(session_call(session, &(struct message){.type = MESSAGE_WANT_SAVE, .failure = failure},
                     err));
    uint64_t step = session->call->replies[0]->step;
    for (;;) {
        TRY(watch_across_epochs(session, &state, err));
        if (state.saved_step >= step) {
            return STATUS_OK;
        }
        if (state.absent > 0 && state.first_absent == 0) {
            return FAIL(err, STATUS_UNAVAILABLE, "rank 0, which saves, is gone");
        }
        if (!state.save_wanted && !state.saving) {
            return FAIL(err, STATUS_IO, "rank 0 could not save");
        }
    }
}

/* `pool` is NULL if no workers run. */
static enum status save_last(struct trainer *trainer, struct worker_pool *pool,
                             enum save_reason reason, struct error *err)
{
    struct session *session = &trainer->store.session;
    struct message state;
    if (pool != NULL) {
        TRY(worker_pool_await_model(pool, err));
    }
    /* If the servers are stopping too, no other rank must train past this save. */
    session->is_ending = true;
    enum status status = session_state(session, &state, err);
    session->is_ending = false;
    return status == STATUS_OK ? supervisor_save(trainer, reason, err) : status;
}

static enum save_reason reason_for(enum status failure)
{
    return failure == STATUS_CANCELLED ? REASON_INTERRUPTED
           : failure == STATUS_INVALID ? REASON_BAD_INPUT
                                       : REASON_FAILURE;
}

/* STATUS_INVALID if this would be the run's first checkpoint, and would replace another run's. */
static enum status check_spares_model(struct trainer *trainer, struct error *err)
{
    struct session *session = &trainer->store.session;
    struct manifest newest = {0};
    enum status status = session->saved_step > 0
                             ? STATUS_END
                             : session_read_newest(session, trainer->dir, &newest, err);
    if (status == STATUS_OK && newest.run.id != session->run.id &&
        newest.cause != SAVE_PROVISIONAL) {
        status =
            FAIL(err, STATUS_INVALID,
                 "a run that fails on its input does not replace the model in %s", trainer->dir);
    }
    manifest_fini(&newest);
    return status == STATUS_END || status == STATUS_CORRUPT ? STATUS_OK : status;
}

static enum status save_after(struct trainer *trainer, enum status failure,
                              const struct message *state, struct error *err)
{
    struct session *session = &trainer->store.session;
    if (trainer->job->train.dense_sync == DENSE_SYNC_NCCL) {
        return FAIL(err, STATUS_IO, "the dense parameters were on the GPUs");
    }
    /* A place inside a watched file would mean nothing once the file is mended. */
    if (failure == STATUS_INVALID && trainer->job->data.watch &&
        state->complete < trainer->job->cluster.trainers) {
        return FAIL(err, STATUS_IO, "the next run trains them again, so that each row counts once");
    }
    if (failure == STATUS_INVALID) {
        TRY(check_spares_model(trainer, err));
    }
    if (trainer->options->rank != 0) {
        return ask_for_save(trainer, failure, err);
    }
    session->patience_ms = 0;
    return supervisor_save(trainer, reason_for(failure), err);
}

void supervisor_save_before_failing(struct trainer *trainer, enum status failure)
{
    struct session *session = &trainer->store.session;
    bool is_leader = trainer->options->rank == 0;
    /* A model that has diverged is not worth a save. Rank 0 sees by itself who is away. */
    if (trainer->dir == NULL || status_exit_code(failure) == 3 ||
        !(is_leader ? session->is_leading : session->has_synchronized) ||
        (!is_leader && (failure == STATUS_UNAVAILABLE || failure == STATUS_CANCELLED))) {
        return;
    }
    struct message state;
    struct error cause;
    session->stop = NULL;
    session->is_ending = true;
    session->patience_ms = failure == STATUS_CANCELLED ? LAST_LOOK_MS : ASKING_PATIENCE_MS;
    if (session_state(session, &state, &cause) == STATUS_OK && state.step > state.saved_step &&
        save_after(trainer, failure, &state, &cause) != STATUS_OK) {
        log_warning("the last %" PRIu64 " steps are not saved: %s", state.step - state.saved_step,
                    cause.message);
    }
}

enum status supervisor_fail_interrupted(bool is_saved, struct error *err)
{
    return is_saved ? FAIL(err, STATUS_CANCELLED, "interrupted; run the same command to go on")
                    : FAIL_WRAP(err, STATUS_IO, "interrupted, and the newest steps are not saved");
}

static enum status stop_and_save(struct trainer *trainer, struct worker_pool *pool,
                                 struct error *err)
{
    trainer->has_parted = true;
    if (trainer->dir == NULL) {
        return FAIL(err, STATUS_CANCELLED,
                    "interrupted; with no checkpoint.dir, nothing was saved");
    }
    if (trainer->is_parked) {
        return supervisor_fail_interrupted(true, err);
    }
    log_info("interrupted: saving a checkpoint first (Ctrl-C again quits at once)");
    /* The save is consistent wherever the workers are; the wait only gets all their work in. */
    pool->group.should_stop = true;
    uint64_t until_ms = clock_ms() + WIND_DOWN_MS;
    while (clock_ms() < until_ms && thread_group_wait(&pool->group, POLL_MS, err) == STATUS_AGAIN) {
    }
    trainer->store.session.stop = NULL;
    enum status status = trainer->options->rank == 0
                             ? save_last(trainer, pool, REASON_INTERRUPTED, err)
                             : ask_for_save(trainer, STATUS_OK, err);
    /* After a restart of the servers there is nothing to ask for, and rank 0 tells of any loss. */
    return supervisor_fail_interrupted(
        status == STATUS_OK || (status == STATUS_STALE && trainer->options->rank != 0), err);
}

static void note_state(struct trainer *trainer, const struct message *state)
{
    trainer->summary->steps = state->step;
    trainer->summary->table_rows = state->rows;
    activity_set_phase(ACTIVITY_TRAINING);
    activity_set_step(state->step);
}

static uint64_t due_after(uint64_t duration_ms)
{
    return duration_ms == 0 ? UINT64_MAX : clock_ms() + duration_ms;
}

enum status supervisor_tolerate(enum status saved, struct error *err)
{
    if (session_can_retry_save(saved)) {
        log_warning("%s; training goes on, and will try again", err->message);
        return STATUS_OK;
    }
    return saved;
}

static enum status save_on_the_way(struct trainer *trainer, enum save_reason reason,
                                   struct error *err)
{
    uint64_t every_ms = trainer->job->checkpoint.every.duration_ms;
    enum status status = supervisor_save(trainer, reason, err);
    trainer->save_due_ms =
        due_after(status == STATUS_OK ? every_ms : MIN_OF(every_ms, SAVE_RETRY_MS));
    return supervisor_tolerate(status, err);
}

/* Fails if a worker has, or if a signal has come. */
static enum status check_workers(const struct trainer *trainer, struct worker_pool *pool,
                                 struct error *err)
{
    if (*trainer->options->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    enum status status = pool == NULL ? STATUS_OK : thread_group_wait(&pool->group, 0, err);
    return status == STATUS_AGAIN ? STATUS_OK : status;
}

/* Some server has reached the step of an evaluation. The others get there by themselves. */
static enum status evaluate_on_the_way(struct trainer *trainer, struct worker_pool *pool,
                                       struct message *state, struct error *err)
{
    struct session *session = &trainer->store.session;
    uint64_t due_step = session_next_evaluation(session);
    while (state->step < due_step) {
        TRY(check_workers(trainer, pool, err));
        clock_sleep_ms(1);
        TRY(session_state(session, state, err));
    }
    /* Its reply waits for the updates that are still being applied. */
    TRY(session_call(session, &(struct message){.type = MESSAGE_HOLD, .hold_step = due_step}, err));
    note_state(trainer, state);
    TRY(validation_run(trainer, state->step, err));
    if (trainer->stops_early) {
        return STATUS_OK;
    }
    /* If this was the best, its save has let the job go on already. */
    uint64_t every = session->every_steps;
    bool is_save_due = every != 0 && state->step % every <= state->step - due_step &&
                       session->last_save.step < state->step;
    return is_save_due ? save_on_the_way(trainer, REASON_ON_THE_WAY, err)
                       : session_release(session, state->step, err);
}

static enum status save_for_server(struct trainer *trainer, struct worker_pool *pool,
                                   struct error *err)
{
    struct message state;
    TRY(session_state(&trainer->store.session, &state, err));
    bool is_full = state.failure == STATUS_NO_MEMORY;
    for (int tries = 1;; tries++) {
        enum status status =
            save_last(trainer, pool, is_full ? REASON_FAILURE : REASON_SERVER_STOPS, err);
        if (!session_can_retry_save(status) || tries == LAST_SAVE_TRIES) {
            return status;
        }
        clock_sleep_ms(LAST_SAVE_PAUSE_MS);
    }
}

/* A server is stopping. The job is saved and stays held, so no update comes after the checkpoint
 * that it will load once the server is back. */
static enum status park(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    struct session *session = &trainer->store.session;
    log_info(trainer->store.is_remote
                 ? "a server is stopping or is full: saving a checkpoint, then waiting for it"
                 : "memory is near its limit: saving a checkpoint");
    enum status status = save_for_server(trainer, pool, err);
    if (session_can_retry_save(status)) {
        log_warning("%s; the server stops without it", err->message);
    } else {
        TRY(status);
        trainer->is_parked = true;
    }
    TRY(check_workers(trainer, pool, err));
    status = session_call(session, &(struct message){.type = MESSAGE_HOLD, .stopping = true}, err);
    while (status == STATUS_OK && (status = check_workers(trainer, pool, err)) == STATUS_OK) {
        struct message state;
        clock_sleep_ms(POLL_MS);
        status = session_state(session, &state, err);
    }
    return status;
}

enum status supervisor_park(void *trainer, struct error *err)
{
    return park(trainer, NULL, err);
}

static void log_training(struct trainer *trainer, bool is_last)
{
    if (trainer->log.is_open && (is_last || clock_ms() >= trainer->log_due_ms)) {
        struct recent recent = progress_take_recent(&trainer->progress);
        trainer->log_due_ms = clock_ms() + LOG_INTERVAL_MS;
        event_log_add(&trainer->log, "train/loss", trainer->summary->steps, recent.loss);
        event_log_add(&trainer->log, "train/rows_per_s", trainer->summary->steps,
                      recent.rows_per_s);
    }
}

/* A save knows by itself if nothing has changed since the last one, but not since the load. */
static bool is_time_to_save(const struct trainer *trainer, const struct message *state)
{
    return clock_ms() >= trainer->save_due_ms &&
           (state->step > state->saved_step || trainer->store.session.last_save.save_id != 0);
}

static enum status lead(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    struct session *session = &trainer->store.session;
    if (trainer->save_due_ms == 0) {
        trainer->save_due_ms = due_after(trainer->job->checkpoint.every.duration_ms);
    }
    struct message watched = {0};
    for (bool is_complete = false; !trainer->stops_early;) {
        TRY(check_workers(trainer, pool, err));
        struct message state;
        uint64_t until_ms = is_complete ? trainer->rounds.scan_due_ms : UINT64_MAX;
        TRY(session_watch_until(session, until_ms, &watched, err));
        TRY(session_state(session, &state, err));
        note_state(trainer, &state);
        is_complete = state.complete == trainer->job->cluster.trainers;
        log_training(trainer, is_complete);
        if (is_complete && !trainer->job->data.watch) {
            return STATUS_OK;
        }
        if (state.stopping) {
            return park(trainer, pool, err);
        }
        if (state.held && session_next_evaluation(session) <= session->hold_step) {
            TRY(worker_pool_await_model(pool, err));
            TRY(evaluate_on_the_way(trainer, pool, &state, err));
        } else if (trainer->dir != NULL &&
                   (state.held || state.save_wanted || is_time_to_save(trainer, &state))) {
            TRY(worker_pool_await_model(pool, err));
            bool is_failing = state.save_wanted && state.failure != STATUS_OK;
            TRY(save_on_the_way(
                trainer, is_failing ? reason_for((enum status)state.failure) : REASON_ON_THE_WAY,
                err));
        }
        if (is_complete) {
            TRY(rounds_advance(trainer, state.saved_step, err));
        }
    }
    return STATUS_OK;
}

/* A rank stays after it has completed: a rollback may need its last batches again. */
static enum status await_end(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    struct session *session = &trainer->store.session;
    struct message state = {0};
    uint64_t look_due_ms = 0;
    while (state.phase != PHASE_FINISHED) {
        if (*trainer->options->stop) {
            return STATUS_CANCELLED;
        }
        enum status status = thread_group_wait(&pool->group, POLL_MS, err);
        if (status != STATUS_AGAIN) {
            TRY(status);
            status = session_watch(session, &state, err);
            TRY(status == STATUS_STALE && has_advanced(session, &state) ? STATUS_AGAIN : status);
            trainer->summary->steps = state.step;
        } else if (clock_ms() >= look_due_ms) {
            /* Only to learn what has been saved: the workers meet any failure themselves. */
            look_due_ms = clock_ms() + FOLLOW_INTERVAL_MS;
            session_note_saves(session);
        }
    }
    return STATUS_END;
}

static enum status follow(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    struct message state;
    enum status status = await_end(trainer, pool, err);
    if (status == STATUS_END && session_state(&trainer->store.session, &state, err) == STATUS_END) {
        note_state(trainer, &state);
    }
    return status;
}

enum status supervise(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    trainer->is_parked = false;
    activity_set_phase(ACTIVITY_TRAINING);
    enum status status =
        trainer->options->rank == 0 ? lead(trainer, pool, err) : follow(trainer, pool, err);
    if (status == STATUS_STALE && trainer->is_parked) {
        return STATUS_AGAIN; /* Nothing is rolled back, so there is nothing to warn of. */
    }
    return status == STATUS_CANCELLED ? stop_and_save(trainer, pool, err) : status;
}
