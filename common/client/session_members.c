#include "common/client/session_members.h"

#include "common/base/log.h"
#include "common/client/members.h"

#include <inttypes.h>
#include <string.h>

enum {
    LOOK_MS = 2000
};

bool session_must_regroup(struct session *session)
{
    session->must_regroup |= members_should_change(buffer_bytes(&session->rank_flags));
    return session->must_regroup;
}

static void tell_of_members(struct bytes members, uint64_t step)
{
    struct buffer text = {0};
    rank_flags_list_members(members, &text);
    log_info("from step %" PRIu64 ", the job trains on %s", step, buffer_text(&text));
    buffer_fini(&text);
}

/* Until every server has answered they disagree, and nothing can be saved. So no signal ends it. */
static enum status send_regroup(struct session *session, uint64_t generation,
                                const struct regroup_request *regroup, struct error *err)
{
    const _Atomic bool *stop = session->stop;
    session->link->generation = generation;
    session->stop = NULL;
    enum status status =
        session_call(session, &(struct message){.type = MESSAGE_REGROUP, .regroup = *regroup}, err);
    session->stop = stop;
    return status;
}

enum status session_regroup(struct session *session, struct error *err)
{
    struct bytes rank_flags = buffer_bytes(&session->rank_flags);
    struct regroup_request regroup = {.old_generation = session->link->generation,
                                      .epochs = session->call->replies[0]->state.epochs,
                                      .hold_step = session->hold_step,
                                      .members = rank_flags};
    for (size_t rank = 1; rank < rank_flags.size; rank++) {
        if (rank_has_flag(rank_flags, rank, RANK_MEMBER) &&
            rank_has_flag(rank_flags, rank, RANK_LOST)) {
            log_warning("trainer rank %zu is gone; the others take over its share", rank);
        }
    }
    members_choose(session->rank_flags.data, rank_flags.size, false);
    TRY(session_call(session, &(struct message){.type = MESSAGE_HOLD, .hold.hold_step = 0}, err));
    for (size_t i = 0; i < session->call->reply_count; i++) {
        regroup.step = MAX_OF(regroup.step, session->call->replies[i]->hold_reply.step);
    }
    TRY(send_regroup(session, session_next_generation(session), &regroup, err));
    session->hold_step = regroup.hold_step;
    session->must_regroup = false;
    tell_of_members(rank_flags, regroup.step);
    return STATUS_OK;
}

/* NULL unless every server runs the job. */
static const struct job_state *newest_state(const struct call *survey)
{
    const struct job_state *newest = &survey->replies[0]->state;
    for (size_t i = 0; i < survey->reply_count; i++) {
        const struct job_state *state = &survey->replies[i]->state;
        if (state->phase != PHASE_RUNNING) {
            return NULL;
        }
        newest = state->generation > newest->generation ? state : newest;
    }
    return newest;
}

enum status session_complete_regroup(struct session *session, struct error *err)
{
    const struct job_state *newest = newest_state(session->call);
    if (newest == NULL || newest->old_generation == 0) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < session->call->reply_count; i++) {
        uint64_t generation = session->call->replies[i]->state.generation;
        if (generation != newest->generation && generation != newest->old_generation) {
            return STATUS_OK;
        }
    }
    /* No rank has taken up the newer generation, so it is still at its first step. */
    memcpy(session->rank_flags.data, newest->rank_flags.data, session->rank_flags.size);
    struct regroup_request regroup = {.old_generation = newest->old_generation,
                                      .step = newest->step,
                                      .epochs = newest->epochs,
                                      .members = buffer_bytes(&session->rank_flags)};
    TRY(send_regroup(session, newest->generation, &regroup, err));
    return STATUS_AGAIN;
}

struct bytes session_first_members(struct session *session)
{
    struct bytes members = buffer_bytes(&session->rank_flags);
    size_t trainers = session->join.trainers;
    members_choose(session->rank_flags.data, members.size, true);
    session->must_regroup = false;
    size_t count = rank_flags_count_members(members, trainers);
    if (members.size > 0 && count < trainers) {
        struct buffer text = {0};
        rank_flags_list_members(members, &text);
        log_warning(
            "only %zu of the %zu trainers %s there, so the job trains on %s until more come", count,
            trainers, count == 1 ? "is" : "are", buffer_text(&text));
        buffer_fini(&text);
    }
    return members;
}

bool session_was_regrouped(struct session *session)
{
    if (!session_is_elastic(session)) {
        return false;
    }
    struct error unused;
    session->patience_ms = LOOK_MS;
    enum status status = session_call(session, &(struct message){.type = MESSAGE_STATE}, &unused);
    session->patience_ms = 0;
    if (status != STATUS_OK) {
        return false;
    }
    if (session->call->replies[0]->state.phase == PHASE_FINISHED) {
        return true;
    }
    const struct job_state *newest = newest_state(session->call);
    return newest != NULL && newest->old_generation != 0 &&
           newest->generation != session->link->generation;
}
