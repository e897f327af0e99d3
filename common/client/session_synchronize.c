#include "common/client/session_synchronize.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/members.h"
#include "common/client/retire.h"
#include "common/client/session_catalog.h"
#include "common/client/session_copies.h"
#include "common/client/session_members.h"
#include "common/client/session_save.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    POLL_MS_MIN = 2,
    POLL_MS_MAX = 200,
    FIRST_NOTICE_MS = 1000,
};

struct start {
    struct session *session;
    bool is_warm;
    bool is_resumed;
    uint64_t step;
};

static enum status start_from(void *context, const struct manifest *manifest, struct error *err)
{
    struct start *start = context;
    struct session *session = start->session;
    const char *dir = start->is_warm ? session->init_from : session->join.dir;
    /* The model of a job that stopped early is its best one. */
    uint64_t best_step = manifest->validation.best_step;
    if (start->is_warm && best_step != 0 && best_step < manifest->step) {
        enum status status =
            session_try_checkpoints(session, dir, &best_step, true, start_from, start, err);
        if (status != STATUS_END) {
            return status;
        }
    }
    size_t count = session->join.trainers * session->join.workers;
    uint64_t *marks = calloc(count, sizeof *marks);
    if (marks == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    start->step = start->is_warm ? 0 : manifest->step;
    if (!start->is_warm) {
        /* Once other settings have had a hand in a run, --fresh no longer takes it for its own. */
        bool is_same = manifest->run.fresh == session->fresh_key;
        session->run = (struct run){manifest->run.id, is_same ? manifest->run.fresh : 0};
    }
    enum status status =
        session->hooks.plan(session->hooks.context, manifest, start->is_warm, marks, err);
    if (status == STATUS_OK) {
        status = session_load_checkpoint(session, dir, manifest, start->step,
                                         (struct bytes){marks, count * sizeof *marks}, err);
    }
    free(marks);
    TRY(status);
    log_info("%s %s/step-%" PRIu64, start->is_warm ? "starting from the model in" : "resuming from",
             dir, manifest->step);
    start->is_resumed = !start->is_warm;
    /* A crash may have left the manifest on some disks only. */
    struct message commit = {.type = MESSAGE_COMMIT,
                             .commit.manifest = buffer_bytes(&manifest->encoded)};
    if (start->is_warm) {
        return STATUS_OK;
    }
    TRY(session_call(session, &commit, err));
    return session_restore_checkpoint(session, manifest, err);
}

/* A unit or a pod may have --fresh in its command for good, so that is no consent to lose the run
 * that this very command began. */
static bool consents_to_loss(const struct session *session, uint64_t lost_fresh)
{
    return session->join.fresh != 0 && session->join.fresh != lost_fresh;
}

#define RESTORE_ADVICE                                                                             \
    "The job stops, so as not to start from nothing. Restore them, and run it again"

static enum status explain_loss(const struct session *session, uint64_t step, const char *advice,
                                struct error *err)
{
    const char *way = session->fresh_key == 0 ? "open it without `resume`"
                      : session->is_fresh
                          ? "free it with `pserver drop` and delete that directory on each server"
                          : "pass --fresh";
    return FAIL(err, STATUS_INVALID,
                "the job was saved at step %" PRIu64 ", but its checkpoints have vanished from "
                "%.300s; did a server come back with another disk or --root? %s; or, to train a "
                "new model, %s",
                step, session->join.dir, advice, way);
}

/* Whoever runs the job again knows nothing of the loss, unless the directory says so. */
static void mark_loss(struct session *session, uint64_t step, uint64_t fresh)
{
    struct message mark = {.type = MESSAGE_VANISHED, .vanished = {step, fresh}};
    struct error cause;
    if (session_call(session, &mark, &cause) != STATUS_OK) {
        log_warning("cannot keep the next run from starting from nothing: %s", cause.message);
    }
}

static enum status fail_vanished(struct session *session, uint64_t step, uint64_t fresh,
                                 const char *advice, struct error *err)
{
    mark_loss(session, step, fresh);
    return explain_loss(session, step, advice, err);
}

/* For a new run. STATUS_END if no mark of vanished checkpoints stands in its way. */
static enum status check_for_loss(struct session *session, struct error *err)
{
    struct buffer steps = {0};
    enum status status = session_list(session, session->join.dir, &steps, err);
    buffer_fini(&steps);
    TRY(status);
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        if (reply->list_reply.vanished_step > 0 &&
            !consents_to_loss(session, reply->list_reply.vanished_fresh)) {
            return explain_loss(session, reply->list_reply.vanished_step, RESTORE_ADVICE, err);
        }
    }
    return STATUS_END;
}

/* A rollback stays in its run: the directory may still hold the one that it is to replace. */
static enum status resume_own_run(void *context, const struct manifest *manifest, struct error *err)
{
    struct start *start = context;
    bool is_own = manifest->run.id == start->session->run.id;
    return is_own ? start_from(start, manifest, err) : STATUS_END;
}

/* STATUS_END if the job has no checkpoint to go on from. */
static enum status resume(struct start *start, bool is_rollback, struct error *err)
{
    struct session *session = start->session;
    const char *dir = session->join.dir;
    if (dir[0] == '\0') {
        return STATUS_END;
    }
    if (session->starts_anew && !is_rollback) {
        return check_for_loss(session, err);
    }
    enum status status = session_try_checkpoints(
        session, dir, NULL, true, is_rollback ? resume_own_run : start_from, start, err);
    /* The loss of one disk of several shows as damage, which only --fresh would pass over. */
    if (status == STATUS_CORRUPT && session->saved_step > 0 && session->run.fresh != 0) {
        mark_loss(session, session->saved_step, session->run.fresh);
    }
    bool replaces = is_rollback ? session->saved_step == 0 : session->is_fresh;
    if (status == STATUS_CORRUPT && replaces && (session->starts_anew || session->is_fresh)) {
        struct error damage = *err;
        status = is_rollback ? STATUS_END : check_for_loss(session, err);
        if (status == STATUS_END) {
            log_warning("%s; starting afresh", damage.message);
        }
        return status;
    }
    if (status == STATUS_END && session->saved_step > 0) {
        return fail_vanished(session, session->saved_step, session->run.fresh, RESTORE_ADVICE, err);
    }
    if (status == STATUS_END && !is_rollback) {
        return check_for_loss(session, err);
    }
    if (status == STATUS_OK && start->step < session->saved_step) {
        log_warning("the job had been saved at step %" PRIu64 ", and goes back before that",
                    session->saved_step);
    }
    return status;
}

static enum status begin_run(struct start *start, bool is_rollback, struct error *err)
{
    struct session *session = start->session;
    if (!is_rollback) {
        session->run = (struct run){MAX_OF(clock_wall_us(), session->listed_run + 1),
                                    session->is_fresh ? session->fresh_key : 0};
    }
    if (session->init_from == NULL) {
        start->step = 0;
        return session_load(session, &(struct load_request){0}, err);
    }
    start->is_warm = true;
    enum status status =
        session_try_checkpoints(session, session->init_from, NULL, true, start_from, start, err);
    if (status == STATUS_END) {
        return FAIL(err, STATUS_INVALID, "checkpoint.init_from: there is no checkpoint in %s",
                    session->init_from);
    }
    return status;
}

static void forget_generation(struct session *session)
{
    session->is_leading = false;
    manifest_fini(&session->last_save);
    manifest_fini(&session->half_committed);
    session->epochs = 0;
    session->validation = (struct validation_state){0};
    buffer_clear(&session->round);
    buffer_clear(&session->taken);
}

/* Rank 0 begins a new generation. If it dies on the way, the servers disagree, and its successor
 * begins another. */
static enum status start_job(struct session *session, struct error *err)
{
    struct start start = {.session = session};
    link_begin_load(session->link);
    forget_generation(session);
    enum status status = resume(&start, session->knows_run, err);
    if (status == STATUS_END) {
        forget_generation(session);
        status = begin_run(&start, session->knows_run, err);
    }
    TRY(status);
    session->knows_run = true;
    session->saved_step = start.step;
    if (session->join.dir[0] != '\0') {
        TRY(retire_catch_up(session, err));
        struct message sweep = {.type = MESSAGE_SWEEP,
                                .sweep = {.has_run = start.is_resumed, .run = session->run.id}};
        TRY(session_call(session, &sweep, err));
    }
    if (session->hooks.seed != NULL) {
        TRY(session->hooks.seed(session->hooks.context, err));
    }
    TRY(session_release(session, start.step, err));
    struct message open = {.type = MESSAGE_OPEN,
                           .open = {session->epochs, buffer_bytes(&session->round),
                                    .taken = buffer_bytes(&session->taken),
                                    .members = session_first_members(session)}};
    TRY(session_call(session, &open, err));
    session->is_leading = true;
    return STATUS_OK;
}

/* The lowest marks, since a server that is ahead drops what it gets twice. */
static enum status read_marks(struct session *session, struct error *err)
{
    for (size_t i = 0; i < session->call->reply_count; i++) {
        struct bytes marks = session->call->replies[i]->state.marks;
        if (marks.size != session->join.workers * sizeof(uint64_t)) {
            return FAIL(err, STATUS_PROTOCOL, "a server sent the wrong number of marks");
        }
        for (size_t w = 0; w < session->join.workers; w++) {
            uint64_t mark = integer_at(marks, w);
            session->marks[w] = i == 0 ? mark : MIN_OF(session->marks[w], mark);
        }
    }
    return STATUS_OK;
}

/* A new rank 0 takes the lead of a job that runs, though other ranks may be away. */
static enum status take_lead(struct session *session, const struct job_state *state,
                             struct error *err)
{
    log_info("rejoining the job at step %" PRIu64, state->step);
    session->link->generation = state->generation;
    session->run = (struct run){state->run, state->fresh};
    session->knows_run = true;
    session->saved_step = state->saved_step;
    session->validation.evaluated_step = MAX_OF(state->step, state->barrier);
    TRY(session_read_round(session, err));
    session->is_leading = true;
    return session_release(session, session->validation.evaluated_step, err);
}

/* Another rank may be the only process that remembers a checkpoint. Only a --fresh that did not
 * begin this run has reason to leave it. */
static enum status follow_run(struct session *session, const struct job_state *state,
                              struct error *err)
{
    bool is_chosen = state->fresh != 0 && state->fresh != session->run.fresh;
    if (state->run != session->run.id && session->saved_step > 0 && !is_chosen) {
        return fail_vanished(session, session->saved_step, session->run.fresh,
                             "Rank 0 has started from nothing, so this rank stops the job. Restore "
                             "them, and run it again",
                             err);
    }
    session->link->generation = state->generation;
    session->run = (struct run){state->run, state->fresh};
    session->saved_step = state->saved_step;
    return STATUS_OK;
}

/* Takes up the job as it runs. If any server has this rank's barrier, all have its gradients, so
 * the step is seen through; if none has, the step is computed again. The barrier is not waited
 * for here: the job may be held for a save that only this rank can make. */
static enum status take_up(struct session *session, struct job_state *state, struct error *err)
{
    if (session->join.rank != 0) {
        TRY(follow_run(session, state, err));
    }
    if (state->barrier > state->step) {
        struct message barrier = {.type = MESSAGE_BATCH_BARRIER,
                                  .barrier = {state->barrier - 1, .no_wait = true}};
        TRY(session_call(session, &barrier, err));
    }
    TRY(session_state(session, state, err));
    if (state->barrier > state->step) {
        return STATUS_AGAIN;
    }
    struct bytes rank_flags = buffer_bytes(&session->rank_flags);
    size_t rank = session->join.rank;
    session->step = state->step;
    session->epochs = state->epochs;
    session->members = state->trainers;
    session->place =
        session_is_elastic(session) ? rank_flags_count_members(rank_flags, rank) : rank;
    if (session->place >= session->members) {
        return FAIL(err, STATUS_PROTOCOL, "a server does not count this rank among the job's");
    }
    return read_marks(session, err);
}

struct wait_times {
    uint64_t begun_ms, notice_ms, idle_ms;
};

static struct wait_times begin_waiting(void)
{
    return (struct wait_times){.begun_ms = clock_ms(), .notice_ms = FIRST_NOTICE_MS};
}

static bool is_member(const struct session *session)
{
    return !session_is_elastic(session) ||
           rank_has_flag(buffer_bytes(&session->rank_flags), session->join.rank, RANK_MEMBER);
}

static void say_whom_we_await(const struct session *session, struct wait_times *times,
                              const struct job_state *state)
{
    if (clock_ms() - times->begun_ms < times->notice_ms) {
        return;
    }
    times->notice_ms += SESSION_NOTICE_INTERVAL_MS;
    if (state->absent > 1) {
        log_info("waiting for trainer rank %" PRIu64 " and %" PRIu64 " more", state->first_absent,
                 state->absent - 1);
    } else if (state->absent == 1) {
        log_info("waiting for trainer rank %" PRIu64, state->first_absent);
    } else if (state->phase == PHASE_RUNNING && !is_member(session)) {
        log_info("waiting for trainer rank 0 to give this one a share");
    } else if (state->phase == PHASE_RUNNING && state->barrier > state->step) {
        log_info("waiting for the other ranks to finish step %" PRIu64, state->barrier);
    } else {
        log_info("waiting for trainer rank 0 to load the job");
    }
}

static bool lacks_a_rank(const struct session *session, const struct job_state *state)
{
    return session->join.supervised && state->absent > 0;
}

/* A supervised job starts with everyone there, so that an error reaches all of them. An elastic one
 * does without those that are lost, but at its first start they may still be in a queue. */
static bool must_await_ranks(const struct session *session, const struct job_state *state,
                             const struct wait_times *times)
{
    if (!session_is_elastic(session)) {
        return lacks_a_rank(session, state);
    }
    bool is_first = !session->knows_run && state->generation == 0 &&
                    (session->starts_anew || session->newest_step == 0);
    return members_are_awaited(buffer_bytes(&session->rank_flags), session->join.trainers,
                               is_first &&
                                   clock_ms() - times->begun_ms < session->join.deadline_ms / 2);
}

/* Whether the user has asked for another run than the one that a server holds. */
static bool wants_another_run(const struct session *session, const struct job_state *state)
{
    return session->join.fresh != 0 && state->fresh != session->join.fresh;
}

/* A server that was dropped may be the only one left with tables, and not know that they are old.
 */
static bool is_outdated(const struct session *session, const struct job_state *state)
{
    return session->join.replicas > 1 &&
           (session->newest_run != state->run ? session->newest_run > state->run
                                              : session->newest_step > state->step);
}

/* Whether a new rank 0 must not take up the job as it finds it. A user who has deleted the job's
 * last checkpoint wants to go back, though the servers could go on; one who has stopped the job and
 * deleted them all wants to start again. */
static enum status must_reload(struct session *session, const struct job_state *state, bool *must,
                               struct error *err)
{
    *must = wants_another_run(session, state) || session->reloads || is_outdated(session, state);
    if (*must || state->saved_step == 0) {
        return STATUS_OK;
    }
    struct buffer steps = {0};
    enum status status = session_list(session, session->join.dir, &steps, err);
    size_t count = steps.size / sizeof(uint64_t);
    *must = count == 0 ? state->was_interrupted != 0
                       : integer_at(buffer_bytes(&steps), count - 1) < state->saved_step;
    buffer_fini(&steps);
    if (status != STATUS_OK || count > 0 || *must || session->may_go_on) {
        return status;
    }
    session->spares_tables = true;
    return fail_vanished(session, state->saved_step, state->fresh,
                         "The servers still hold its tables. Pass --resume to go on from those",
                         err);
}

/* Before a load by a new rank 0: learns from the servers whether the job has been saved, and tells
 * of the steps that only they hold. */
static void note_what_servers_hold(struct session *session)
{
    uint64_t dropped_steps = 0;
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct job_state *state = &session->call->replies[i]->state;
        if (state->phase != PHASE_RUNNING) {
            continue;
        }
        dropped_steps = MAX_OF(dropped_steps, state->step - MIN_OF(state->step, state->saved_step));
        if (!state->was_interrupted && !wants_another_run(session, state)) {
            session->saved_step = MAX_OF(session->saved_step, state->saved_step);
            session->run.fresh = state->fresh;
            session->starts_anew = session->starts_anew && state->saved_step == 0;
        }
    }
    if (dropped_steps > 0) {
        log_warning("the servers held %" PRIu64 " steps that no checkpoint has; they are dropped, "
                    "since the job must be loaded again",
                    dropped_steps);
    }
}

/* Rank 0 leads the generation that runs, or begins another. STATUS_AGAIN while it cannot yet. */
static enum status lead(struct session *session, const struct job_state *state, bool agreed,
                        const struct wait_times *times, struct error *err)
{
    if (agreed && session->is_leading) {
        session->link->generation = state->generation;
        return session_must_regroup(session) ? session_regroup(session, err) : STATUS_OK;
    }
    if (!agreed && !session->knows_run) {
        TRY(session_complete_regroup(session, err));
    }
    session->is_leading = false;
    bool must_load = !agreed || session->knows_run;
    if (!must_load) {
        TRY(must_reload(session, state, &must_load, err));
    }
    if (!must_load) {
        return take_lead(session, state, err);
    }
    if (must_await_ranks(session, state, times)) {
        return STATUS_AGAIN;
    }
    if (!session->knows_run) {
        TRY(session_call(session, &(struct message){.type = MESSAGE_STATE}, err));
        note_what_servers_hold(session);
    }
    session->link->generation = MAX_OF(session->link->generation, state->generation);
    return start_job(session, err);
}

/* The job runs without this rank, so whatever fails here is the rank's own trouble. */
static enum status get_ready(struct session *session, struct error *err)
{
    enum status status = STATUS_OK;
    if (session->hooks.prepare != NULL) {
        status = session->hooks.prepare(session->hooks.context, err);
    }
    session->is_ready = status == STATUS_OK;
    session->spares_tables |= !session->is_ready;
    return status;
}

/* STATUS_AGAIN or STATUS_STALE: try again. */
static enum status try_to_synchronize(struct session *session, struct wait_times *times,
                                      struct error *err)
{
    struct job_state state;
    bool agreed;
    TRY(session_survey(session, &state, &agreed, err));
    enum status status = STATUS_OK;
    if (session->join.rank == 0 &&
        (status = lead(session, &state, agreed, times, err)) == STATUS_OK) {
        TRY(session_survey(session, &state, &agreed, err));
    }
    if (status == STATUS_OK) {
        bool is_ready = agreed && !lacks_a_rank(session, &state) && is_member(session);
        status = is_ready ? take_up(session, &state, err) : STATUS_AGAIN;
    }
    if (status != STATUS_AGAIN) {
        return status;
    }
    if (agreed && state.stopping && session->is_leading && session->hooks.park != NULL) {
        TRY(session->hooks.park(session->hooks.context, err));
    }
    if (agreed && !is_member(session) && !session->is_ready) {
        TRY(get_ready(session, err));
        *times = begin_waiting();
    }
    say_whom_we_await(session, times, &state);
    if (!agreed && session->hooks.idle != NULL && clock_ms() >= times->idle_ms) {
        times->idle_ms = clock_ms() + POLL_MS_MAX;
        TRY(session->hooks.idle(session->hooks.context, err));
    }
    return STATUS_AGAIN;
}

enum status session_synchronize(struct session *session, struct error *err)
{
    struct wait_times times = begin_waiting();
    enum status status;
    while ((status = try_to_synchronize(session, &times, err)) == STATUS_AGAIN ||
           status == STATUS_STALE) {
        TRY(session_check_stop(session, err));
        uint64_t pause_ms = (clock_ms() - times.begun_ms) / 4;
        clock_sleep_ms(MAX_OF(MIN_OF(pause_ms, POLL_MS_MAX), POLL_MS_MIN));
    }
    session->has_synchronized |= status == STATUS_OK;
    return status;
}
