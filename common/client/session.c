#include "common/client/session.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/members.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WAIT_SLICE_MS = 50,
    WATCH_MS = 100,
    PARTING_MS = 5000,
};

enum status session_init(struct session *session, struct link *link, struct error *err)
{
    *session = (struct session){.link = link, .call = call_create(link, false)};
    return session->call == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void session_fini(struct session *session)
{
    call_destroy(session->call);
    manifest_fini(&session->last_save);
    manifest_fini(&session->half_committed);
    buffer_fini(&session->round);
    buffer_fini(&session->taken);
    buffer_fini(&session->rank_flags);
    free(session->marks);
    *session = (struct session){0};
}

enum status session_check_stop(const struct session *session, struct error *err)
{
    return session->stop != NULL && *session->stop ? FAIL(err, STATUS_CANCELLED, "interrupted")
                                                   : STATUS_OK;
}

static const char *activity(uint64_t type)
{
    switch (type) {
    case MESSAGE_JOIN:
        return "joining the job";
    case MESSAGE_LOAD:
        return "loading the checkpoint";
    case MESSAGE_SAVE:
        return "saving the checkpoint";
    case MESSAGE_COPY:
        return "copying the checkpoint";
    case MESSAGE_RETIRE:
        return "keeping the model that is replaced";
    case MESSAGE_VERIFY:
        return "verifying the checkpoint";
    default:
        return NULL;
    }
}

enum status session_call(struct session *session, const struct message *request, struct error *err)
{
    uint64_t start_ms = clock_ms();
    uint64_t notice_ms = SESSION_NOTICE_INTERVAL_MS;
    if (request->type == MESSAGE_HOLD) {
        session->hold_step = request->hold.hold_step;
    } else if (request->type == MESSAGE_SAVE) {
        session->hold_step = request->save.hold_step;
    }
    struct message marked = *request;
    marked.ending = session->is_ending;
    marked.routing = request->routing != 0 ? request->routing : session->routing;
    call_start(session->call, &marked, NULL);
    enum status status;
    while ((status = call_wait(session->call, WAIT_SLICE_MS, err)) == STATUS_AGAIN) {
        if (activity(request->type) != NULL && clock_ms() - start_ms >= notice_ms) {
            log_info("still %s on %s after %s", activity(request->type), err->message,
                     text_duration(notice_ms).text);
            notice_ms += SESSION_NOTICE_INTERVAL_MS;
        }
        if (session->patience_ms != 0 && clock_ms() - start_ms > session->patience_ms) {
            return FAIL(err, STATUS_UNAVAILABLE, "%s does not answer", err->message);
        }
        TRY(session_check_stop(session, err));
    }
    return status;
}

enum status session_join(struct session *session, struct error *err)
{
    struct join_request *join = &session->join;
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    snprintf(join->host, sizeof join->host, "%s (pid %d)", host, (int)getpid());
    join->token = hash_unique_token();

    struct buffer schema = {0};
    schema_encode(session->link->schema, &schema);
    session->marks = calloc(MAX_OF(join->workers, 1), sizeof *session->marks);
    struct message request = {.type = MESSAGE_JOIN, .join = *join};
    request.join.schema = buffer_bytes(&schema);
    enum status status = schema.failed || session->marks == NULL
                             ? FAIL_NO_MEMORY(err)
                             : session_call(session, &request, err);
    buffer_fini(&schema);
    session->joined = status == STATUS_OK;
    uint64_t dropped_steps = 0;
    for (size_t i = 0; session->joined && i < session->call->reply_count; i++) {
        dropped_steps = MAX_OF(dropped_steps, session->call->replies[i]->join_reply.dropped_steps);
    }
    if (dropped_steps > 0) {
        log_warning("the servers held %" PRIu64 " steps of an earlier run that no checkpoint has; "
                    "they are dropped, since this run %s",
                    dropped_steps,
                    join->fresh ? "starts afresh" : "has other settings, data or servers");
    }
    return status;
}

static enum status fold_rank_flags(struct session *session, struct error *err)
{
    buffer_clear(&session->rank_flags);
    for (size_t i = 0; session_is_elastic(session) && i < session->call->reply_count; i++) {
        struct bytes rank_flags = session->call->replies[i]->state.rank_flags;
        if (rank_flags.size != session->join.ranks_max) {
            return FAIL(err, STATUS_PROTOCOL, "a server told of the wrong number of ranks");
        }
        if (i > 0) {
            members_fold(session->rank_flags.data, rank_flags);
            continue;
        }
        buffer_append(&session->rank_flags, rank_flags.data, rank_flags.size);
        if (session->rank_flags.failed) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return STATUS_OK;
}

enum status session_survey(struct session *session, struct job_state *sum, bool *agreed,
                           struct error *err)
{
    struct message survey = {.type = MESSAGE_STATE, .watch.is_ready = session->is_ready};
    TRY(session_call(session, &survey, err));
    TRY(fold_rank_flags(session, err));
    *sum = session->call->replies[0]->state;
    *agreed = sum->phase == PHASE_RUNNING;
    bool has_finished = sum->phase == PHASE_FINISHED;
    for (size_t i = 1; i < session->call->reply_count; i++) {
        const struct job_state *state = &session->call->replies[i]->state;
        *agreed = *agreed && state->phase == PHASE_RUNNING && state->generation == sum->generation;
        has_finished |= state->phase == PHASE_FINISHED;
        sum->phase = MIN_OF(sum->phase, state->phase);
        sum->generation = MAX_OF(sum->generation, state->generation);
        sum->step = MIN_OF(sum->step, state->step);
        sum->barrier = MAX_OF(sum->barrier, state->barrier);
        sum->complete = MIN_OF(sum->complete, state->complete);
        sum->first_absent = sum->absent > 0 ? sum->first_absent : state->first_absent;
        sum->absent = MAX_OF(sum->absent, state->absent);
        sum->held |= state->held;
        sum->stopping |= state->stopping;
        sum->save_wanted |= state->save_wanted;
        sum->failure = sum->failure != STATUS_OK ? sum->failure : state->failure;
        sum->rows += state->rows;
        sum->bytes += state->bytes;
    }
    session->server_is_stopping = sum->stopping != 0;
    if (*agreed && sum->run == session->run.id) {
        session->saved_step = MAX_OF(session->saved_step, sum->saved_step);
    }
    return has_finished ? FAIL(err, STATUS_END, "the job has finished") : STATUS_OK;
}

static enum status fail_stale(struct error *err)
{
    return FAIL(err, STATUS_STALE, "a server has restarted, or the job has been loaded again");
}

enum status session_state(struct session *session, struct job_state *state, struct error *err)
{
    bool agreed;
    TRY(session_survey(session, state, &agreed, err));
    return agreed && state->generation == session->link->generation ? STATUS_OK : fail_stale(err);
}

enum status session_watch(struct session *session, struct job_state *state, struct error *err)
{
    return session_watch_until(session, UINT64_MAX, state, err);
}

enum status session_watch_until(struct session *session, uint64_t until_ms, struct job_state *state,
                                struct error *err)
{
    uint64_t now_ms = clock_ms();
    struct message watch = {
        .type = MESSAGE_STATE,
        .watch = {state->events, MIN_OF(WATCH_MS, MAX_OF(until_ms, now_ms) - now_ms)}};
    TRY(session_call(session, &watch, err));
    *state = session->call->replies[0]->state;
    if (state->phase == PHASE_RUNNING && state->run == session->run.id) {
        session->saved_step = MAX_OF(session->saved_step, state->saved_step);
    }
    return state->generation == session->link->generation ? STATUS_OK : fail_stale(err);
}

void session_note_saves(struct session *session)
{
    struct job_state state = {.events = UINT64_MAX};
    struct error unused;
    (void)!session_watch(session, &state, &unused);
}

/* The clock keeps generations apart even if every process has restarted and forgotten. */
uint64_t session_next_generation(const struct session *session)
{
    return MAX_OF(session->link->generation + 1, clock_wall_us());
}

enum status session_load(struct session *session, const struct load_request *load,
                         struct error *err)
{
    session->link->generation = session_next_generation(session);
    struct message request = {.type = MESSAGE_LOAD, .load = *load};
    request.load.run = session->run.id;
    request.load.fresh = session->run.fresh;
    return session_call(session, &request, err);
}

enum status session_advance(struct session *session, uint64_t epochs, struct error *err)
{
    struct message advance = {.type = MESSAGE_ADVANCE,
                              .advance = {session->link->generation, epochs,
                                          buffer_bytes(&session->round),
                                          buffer_bytes(&session->taken)}};
    session->link->generation = session_next_generation(session);
    return session_call(session, &advance, err);
}

enum status session_read_round(struct session *session, struct error *err)
{
    TRY(session_call(session, &(struct message){.type = MESSAGE_READ_ROUND}, err));
    const struct message *reply = session->call->replies[0];
    if (reply->round_reply.phase != PHASE_RUNNING ||
        reply->round_reply.generation != session->link->generation) {
        return fail_stale(err);
    }
    buffer_clear(&session->round);
    buffer_clear(&session->taken);
    buffer_append(&session->round, reply->round_reply.round.data, reply->round_reply.round.size);
    buffer_append(&session->taken, reply->round_reply.taken.data, reply->round_reply.taken.size);
    return session->round.failed || session->taken.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status session_roll_back(struct session *session, struct error *err)
{
    return session_call(
        session, &(struct message){.type = MESSAGE_ABORT, .abort.status = STATUS_STALE}, err);
}

static void say_in_parting(struct session *session, const struct message *request)
{
    struct error ignored;
    if (session->joined) {
        struct message marked = *request;
        marked.ending = true;
        call_start(session->call, &marked, NULL);
        if (call_wait(session->call, PARTING_MS, &ignored) == STATUS_AGAIN) {
            log_warning("%s has not heard that the job is over", ignored.message);
        }
    }
}

void session_finish(struct session *session)
{
    say_in_parting(session, &(struct message){.type = MESSAGE_FINISH});
}

void session_abort(struct session *session, enum status status, const struct error *cause)
{
    struct message request = {.type = MESSAGE_ABORT, .abort.status = status};
    snprintf(request.abort.cause, sizeof request.abort.cause,
             "trainer rank %" PRIu64 " stopped the job: %.900s", session->join.rank,
             cause->message);
    say_in_parting(session, &request);
}
