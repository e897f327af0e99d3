#include "trainer/run/supervisor.h"

#include "common/base/clock.h"
#include "common/client/session_members.h"
#include "common/client/session_save.h"
#include "trainer/run/last_save.h"
#include "trainer/run/save.h"
#include "trainer/run/validation.h"

enum {
    SAVE_RETRY_MS = 60000,
    LOG_INTERVAL_MS = 1000,
    FOLLOW_INTERVAL_MS = 1000,
};

static void note_state(struct trainer *trainer, const struct job_state *state)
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

static enum status save_on_the_way(struct trainer *trainer, enum save_reason reason,
                                   struct error *err)
{
    uint64_t every_ms = trainer->job->checkpoint.every.duration_ms;
    enum status status = save_now(trainer, reason, err);
    trainer->save_due_ms =
        due_after(status == STATUS_OK ? every_ms : MIN_OF(every_ms, SAVE_RETRY_MS));
    return save_tolerate(status, err);
}

/* Some server has reached the step of an evaluation. The others get there by themselves, or else
 * when the job goes on without the trainer that they wait for. */
static enum status evaluate_on_the_way(struct trainer *trainer, struct worker_pool *pool,
                                       struct job_state *state, struct error *err)
{
    struct session *session = &trainer->store.session;
    uint64_t due_step = session_next_evaluation(session);
    while (state->step < due_step) {
        TRY(check_workers(trainer, pool, err));
        if (session_must_regroup(session)) {
            return STATUS_OK;
        }
        clock_sleep_ms(1);
        TRY(session_state(session, state, err));
    }
    /* Its reply waits for the updates that are still being applied. */
    TRY(session_call(session, &(struct message){.type = MESSAGE_HOLD, .hold.hold_step = due_step},
                     err));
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

static void log_training(struct trainer *trainer, bool is_last)
{
    if (trainer->log.is_open && (is_last || clock_ms() >= trainer->log_due_ms)) {
        struct recent recent = progress_take_recent(&trainer->progress);
        trainer->log_due_ms = clock_ms() + LOG_INTERVAL_MS;
        tensorboard_add(&trainer->log, "train/loss", trainer->summary->steps, recent.loss);
        tensorboard_add(&trainer->log, "train/rows_per_s", trainer->summary->steps,
                        recent.rows_per_s);
    }
}

/* A save knows by itself if nothing has changed since the last one, but not since the load. */
static bool is_time_to_save(const struct trainer *trainer, const struct job_state *state)
{
    return trainer->store.link->wants_save ||
           (clock_ms() >= trainer->save_due_ms &&
            (state->step > state->saved_step || trainer->store.session.last_save.save_id != 0));
}

static enum status lead(struct trainer *trainer, struct worker_pool *pool, enum outcome *outcome,
                        struct error *err)
{
    struct session *session = &trainer->store.session;
    if (trainer->save_due_ms == 0) {
        trainer->save_due_ms = due_after(trainer->job->checkpoint.every.duration_ms);
    }
    struct job_state watched = {0};
    *outcome = OUTCOME_ALL_COMPLETE;
    for (bool is_complete = false; !trainer->stops_early && !trainer->rounds.is_between;) {
        TRY(check_workers(trainer, pool, err));
        struct job_state state;
        uint64_t until_ms = is_complete ? trainer->rounds.scan_due_ms : UINT64_MAX;
        TRY(session_watch_until(session, until_ms, &watched, err));
        TRY(session_state(session, &state, err));
        note_state(trainer, &state);
        is_complete = state.complete == state.trainers;
        log_training(trainer, is_complete);
        if (is_complete && !trainer->job->data.watch) {
            return STATUS_OK;
        }
        if (state.stopping) {
            return last_save_park(trainer, pool, err);
        }
        if (session_must_regroup(session)) {
            *outcome = OUTCOME_REGROUP;
            return STATUS_OK;
        }
        if (state.held && session_next_evaluation(session) <= session->hold_step) {
            TRY(worker_pool_await_model(pool, err));
            TRY(evaluate_on_the_way(trainer, pool, &state, err));
        } else if (trainer->dir != NULL &&
                   (state.held || state.save_wanted || is_time_to_save(trainer, &state))) {
            TRY(worker_pool_await_model(pool, err));
            bool is_failing = state.save_wanted && state.failure != STATUS_OK;
            TRY(save_on_the_way(
                trainer,
                is_failing ? save_reason_for((enum status)state.failure) : REASON_ON_THE_WAY, err));
        }
        if (is_complete) {
            TRY(rounds_advance(trainer, state.saved_step, err));
        }
    }
    *outcome = trainer->rounds.is_between ? OUTCOME_NEXT_ROUND : OUTCOME_ALL_COMPLETE;
    return STATUS_OK;
}

/* A rank stays after it has completed: a rollback may need its last batches again. */
static enum status follow(struct trainer *trainer, struct worker_pool *pool, enum outcome *outcome,
                          struct error *err)
{
    struct session *session = &trainer->store.session;
    for (uint64_t look_due_ms = 0; !thread_group_wait(&pool->group, POLL_MS);) {
        TRY(session_check_stop(session, err));
        if (clock_ms() >= look_due_ms) {
            /* Only to learn what has been saved: the workers meet any failure themselves. */
            look_due_ms = clock_ms() + FOLLOW_INTERVAL_MS;
            session_note_saves(session);
        }
    }
    for (struct job_state state = {0}; state.phase != PHASE_FINISHED;) {
        TRY(check_workers(trainer, pool, err));
        enum status status = session_watch(session, &state, err);
        if (status == STATUS_STALE && has_advanced(session, &state)) {
            *outcome = trainer->job->data.watch ? OUTCOME_NEXT_ROUND : OUTCOME_NEXT_EPOCH;
            return STATUS_OK;
        }
        TRY(status);
        trainer->summary->steps = state.step;
    }
    return STATUS_END;
}

enum status supervise(struct trainer *trainer, struct worker_pool *pool, enum outcome *outcome,
                      struct error *err)
{
    bool is_leader = trainer->options->rank == 0;
    trainer->is_parked = false;
    activity_set_phase(ACTIVITY_TRAINING);
    enum status status =
        is_leader ? lead(trainer, pool, outcome, err) : follow(trainer, pool, outcome, err);
    struct job_state state;
    if (status == STATUS_END && !is_leader &&
        session_state(&trainer->store.session, &state, err) == STATUS_END) {
        note_state(trainer, &state);
    }
    if (status == STATUS_STALE && trainer->is_parked) {
        *outcome = OUTCOME_SERVER_IS_BACK;
        return STATUS_OK;
    }
    return status == STATUS_CANCELLED ? last_save_on_signal(trainer, pool, err) : status;
}
