#include "trainer/run/last_save.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_catalog.h"
#include "common/client/session_save.h"
#include "trainer/run/save.h"

#include <inttypes.h>

enum {
    WIND_DOWN_MS = 300,
    /* For a server that is stopping. */
    LAST_SAVE_TRIES = 3,
    LAST_SAVE_PAUSE_MS = 250,
    /* A rank that only asks for a save loses nothing by leaving, so it gives up early. */
    ASKING_PATIENCE_MS = 10000,
};

static enum status watch_across_epochs(struct session *session, struct job_state *state,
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
    struct job_state state = {0};
    session->patience_ms = ASKING_PATIENCE_MS;
    TRY(watch_across_epochs(session, &state, err));
    TRY(session_call(session, &(struct message){.type = MESSAGE_WANT_SAVE, .want_save = {failure}},
                     err));
    uint64_t step = session->call->replies[0]->step_reply.step;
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
    struct job_state state;
    if (pool != NULL) {
        TRY(worker_pool_await_model(pool, err));
    }
    /* If the servers are stopping too, no other rank must train past this save. */
    session->is_ending = true;
    enum status status = session_state(session, &state, err);
    session->is_ending = false;
    TRY(status);
    /* A run that has learnt nothing has nothing to lose, and must not replace a model. */
    if (reason == REASON_INTERRUPTED && session->is_fresh && state.step == 0) {
        return STATUS_OK;
    }
    return save_now(trainer, reason, err);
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
                              const struct job_state *state, struct error *err)
{
    struct session *session = &trainer->store.session;
    if (trainer->store.lacks_dense) {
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
    return save_now(trainer, save_reason_for(failure), err);
}

void last_save_before_failing(struct trainer *trainer, enum status failure)
{
    struct session *session = &trainer->store.session;
    bool is_leader = trainer->options->rank == 0;
    /* A model that has diverged is not worth a save. Rank 0 sees by itself who is away. */
    if (trainer->dir == NULL || status_exit_code(failure) == 3 ||
        !(is_leader ? session->is_leading : session->has_synchronized) ||
        (!is_leader && (failure == STATUS_UNAVAILABLE || failure == STATUS_CANCELLED))) {
        return;
    }
    struct job_state state;
    struct error cause;
    session->stop = NULL;
    session->is_ending = true;
    session->patience_ms = failure == STATUS_CANCELLED ? LAST_LOOK_MS : ASKING_PATIENCE_MS;
    if (session_state(session, &state, &cause) != STATUS_OK) {
        return;
    }
    /* A save with no news writes no rows, and still tells the servers that the stop was meant. */
    bool is_due = state.step > state.saved_step ||
                  (failure == STATUS_CANCELLED && session->last_save.save_id != 0);
    if (is_due && save_after(trainer, failure, &state, &cause) != STATUS_OK &&
        state.step > state.saved_step) {
        log_warning("the last %" PRIu64 " steps are not saved: %s", state.step - state.saved_step,
                    cause.message);
    }
}

enum status last_save_on_signal(struct trainer *trainer, struct worker_pool *pool,
                                struct error *err)
{
    trainer->has_parted = true;
    /* The others would stand still during a save, and no step is lost without one. */
    if (trainer->is_elastic && trainer->options->rank != 0) {
        return FAIL(err, STATUS_CANCELLED,
                    "interrupted; the other trainers take over its share, and the same command "
                    "joins them again");
    }
    if (trainer->dir == NULL) {
        return FAIL(err, STATUS_CANCELLED,
                    "interrupted; with no checkpoint.dir, nothing was saved");
    }
    if (trainer->is_parked) {
        return save_fail_interrupted(true, err);
    }
    log_info("interrupted: saving a checkpoint first (Ctrl-C again quits at once)");
    /* The save is consistent wherever the workers are; the wait only gets all their work in. */
    pool->group.should_stop = true;
    uint64_t until_ms = clock_ms() + WIND_DOWN_MS;
    while (clock_ms() < until_ms && !thread_group_wait(&pool->group, POLL_MS)) {
    }
    trainer->store.session.stop = NULL;
    enum status status = trainer->options->rank == 0
                             ? save_last(trainer, pool, REASON_INTERRUPTED, err)
                             : ask_for_save(trainer, STATUS_OK, err);
    /* After a restart of the servers there is nothing to ask for, and rank 0 tells of any loss. */
    return save_fail_interrupted(
        status == STATUS_OK || (status == STATUS_STALE && trainer->options->rank != 0), err);
}

static enum status save_for_server(struct trainer *trainer, struct worker_pool *pool,
                                   struct error *err)
{
    struct job_state state;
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

enum status last_save_park(struct trainer *trainer, struct worker_pool *pool, struct error *err)
{
    struct session *session = &trainer->store.session;
    log_info("%s", trainer->ops->park_notice);
    enum status status = save_for_server(trainer, pool, err);
    if (session_can_retry_save(status)) {
        log_warning("%s; the server stops without it", err->message);
    } else {
        TRY(status);
        trainer->is_parked = true;
    }
    TRY(check_workers(trainer, pool, err));
    status =
        session_call(session, &(struct message){.type = MESSAGE_HOLD, .hold.may_stop = true}, err);
    while (status == STATUS_OK && (status = check_workers(trainer, pool, err)) == STATUS_OK) {
        struct job_state state;
        clock_sleep_ms(POLL_MS);
        status = session_state(session, &state, err);
        if (status == STATUS_OK && !state.stopping) {
            status = session_roll_back(session, err); /* Its replicas have taken its place. */
        }
    }
    return status;
}
