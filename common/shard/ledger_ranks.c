#include "common/shard/ledger_ranks.h"

#include "common/base/text.h"

enum {
    SURVEY_INTERVAL_MS = 20,
    /* What a dead process had already written may keep arriving for this long. */
    LINGER_MS_MAX = 1000,
    /* After this much silence a newcomer may take the rank. */
    SILENCE_MS_MAX = 10000,
    /* A cut holds up the whole job, so it waits only this long for a rank to come back. */
    CUT_PATIENCE_MS = 2000,
    HOSTS_LISTED_MAX = 8,
    /* A rank whose connection has closed makes another within this time, if it lives. */
    RECONNECT_MS = 500,
    /* Three heartbeats, at their slowest. With a short deadline they come sooner. */
    FAILOVER_MS_MIN = 1500,
};

enum presence rank_presence(const struct ledger_rank *rank, uint64_t since_ms, uint64_t now_ms)
{
    if (!rank->connected ||
        elapsed_ms(rank->heard_ms, now_ms) > MIN_OF(rank->deadline_ms / 2, SILENCE_MS_MAX)) {
        return PRESENCE_GONE;
    }
    return elapsed_ms(since_ms, rank->heard_ms) > MIN_OF(rank->deadline_ms / 4, LINGER_MS_MAX)
               ? PRESENCE_ALIVE
               : PRESENCE_UNSURE;
}

unsigned ledger_flags_of(const struct ledger *ledger, size_t index)
{
    const struct ledger_rank *rank = &ledger->ranks[index];
    const struct ledger_rank *leader = &ledger->ranks[0];
    uint64_t now_ms = ledger->now_ms;
    uint64_t patience_ms =
        MIN_OF(MAX_OF(ledger->failover_ms, FAILOVER_MS_MIN), leader->deadline_ms / 2);
    uint64_t silent_ms = elapsed_ms(rank->heard_ms, now_ms);
    bool is_there = rank->connected && (!ledger->is_elastic || silent_ms <= patience_ms);
    /* The others may be starting along with rank 0. And if that seems silent too, it was this
     * server that stood still. */
    bool can_tell = elapsed_ms(leader->joined_ms, now_ms) > patience_ms &&
                    elapsed_ms(leader->heard_ms, now_ms) <= patience_ms / 2;
    bool is_lost = can_tell && !is_there && silent_ms > MIN_OF(patience_ms, RECONNECT_MS);
    return (rank->is_member ? RANK_MEMBER : 0U) | (is_there ? RANK_PRESENT : 0U) |
           (is_lost ? RANK_LOST : 0U) | (rank->is_ready ? RANK_READY : 0U);
}

struct bytes ledger_rank_flags(struct ledger *ledger)
{
    struct bytes rank_flags = {ledger->rank_flags, ledger->is_elastic ? ledger->trainers : 0};
    for (size_t i = 0; i < rank_flags.size; i++) {
        ledger->rank_flags[i] = (uint8_t)ledger_flags_of(ledger, i);
    }
    return rank_flags;
}

enum presence ledger_presence(const struct ledger *ledger, uint64_t since_ms, uint64_t now_ms)
{
    enum presence most = PRESENCE_GONE;
    for (size_t i = 0; i < ledger->trainers; i++) {
        enum presence presence = rank_presence(&ledger->ranks[i], since_ms, now_ms);
        most = MAX_OF(most, presence);
    }
    return most;
}

static enum status fail_replaced(const struct ledger *ledger, size_t rank, struct error *err)
{
    return FAIL(err, STATUS_UNAVAILABLE, "another process, on %s, has taken over rank %zu",
                ledger->ranks[rank].host, rank);
}

enum status ledger_join(struct ledger *ledger, const struct join_request *join, uint64_t since_ms,
                        uint64_t now_ms, struct error *err)
{
    if (join->rank >= ledger->trainers || join->token == 0) {
        return FAIL(err, STATUS_INVALID, "rank %" PRIu64 " is not among the job's %zu trainers",
                    join->rank, ledger->trainers);
    }
    struct ledger_rank *rank = &ledger->ranks[join->rank];
    if (rank->token == join->token && join->attempt < rank->attempt) {
        return FAIL(err, STATUS_UNAVAILABLE, "a newer connection has taken this one's place");
    }
    if (rank->token != join->token) {
        if (join->rejoin && rank->token != 0) {
            return fail_replaced(ledger, join->rank, err);
        }
        enum presence holder = rank_presence(rank, since_ms, now_ms);
        if (holder != PRESENCE_GONE) {
            return holder == PRESENCE_UNSURE
                       ? STATUS_AGAIN
                       : FAIL(err, STATUS_INVALID,
                              "rank %" PRIu64 " is held by a live process on %s; "
                              "give each trainer a --rank of its own",
                              join->rank, rank->host);
        }
        if (rank->token != 0 && ledger->communicator[0] != '\0') {
            ledger_spoil(ledger);
        }
        rank->token = join->token;
        rank->is_ready = false;
        rank->joined_ms = now_ms;
    }
    /* A rank that was away itself has not been waiting for the others. */
    if (elapsed_ms(rank->heard_ms, now_ms) > rank->deadline_ms / 2) {
        rank->joined_ms = now_ms;
    }
    rank->attempt = join->attempt;
    rank->connected = true;
    rank->deadline_ms = join->deadline_ms;
    rank->heard_ms = now_ms;
    TEXT_COPY(rank->host, join->host);
    ledger_announce(ledger);
    return STATUS_OK;
}

static bool holds_rank(const struct ledger *ledger, const struct seat *seat)
{
    const struct ledger_rank *rank = &ledger->ranks[seat->rank];
    return rank->token == seat->token && rank->attempt == seat->attempt;
}

void ledger_hear(struct ledger *ledger, const struct seat *seat, uint64_t heard_ms)
{
    if (holds_rank(ledger, seat)) {
        struct ledger_rank *rank = &ledger->ranks[seat->rank];
        rank->heard_ms = MAX_OF(rank->heard_ms, heard_ms);
    }
}

void ledger_disconnect(struct ledger *ledger, const struct seat *seat)
{
    if (holds_rank(ledger, seat)) {
        ledger->ranks[seat->rank].connected = false;
        ledger_announce(ledger);
    }
}

bool ledger_needs(const struct ledger *ledger, size_t rank)
{
    return !ledger->ranks[rank].complete || (rank == 0 && ledger->supervised);
}

static void survey(struct ledger *ledger, uint64_t now_ms)
{
    ledger->surveyed_ms = now_ms;
    uint64_t oldest_ms = UINT64_MAX;
    for (size_t i = 0; i < (ledger->is_elastic ? 1 : ledger->trainers); i++) {
        if (ledger_needs(ledger, i) && ledger->ranks[i].heard_ms < oldest_ms) {
            oldest_ms = ledger->ranks[i].heard_ms;
            ledger->quietest = i;
        }
    }
}

/* An absence fails requests, not the job: the tables wait for whoever comes back. */
enum status ledger_check_absence(struct ledger *ledger, size_t asker, uint64_t now_ms,
                                 struct error *err)
{
    if (elapsed_ms(ledger->surveyed_ms, now_ms) >= SURVEY_INTERVAL_MS) {
        survey(ledger, now_ms);
    }
    const struct ledger_rank *quiet = &ledger->ranks[ledger->quietest];
    const struct ledger_rank *waiting = &ledger->ranks[asker];
    /* If the asker is as silent, it may be this server that was frozen. */
    if (quiet == waiting || elapsed_ms(waiting->heard_ms, now_ms) > waiting->deadline_ms ||
        !ledger_needs(ledger, ledger->quietest) ||
        elapsed_ms(MAX_OF(quiet->heard_ms, waiting->joined_ms), now_ms) <= waiting->deadline_ms) {
        return STATUS_OK;
    }
    struct short_text deadline = text_duration(waiting->deadline_ms);
    if (quiet->token == 0) {
        return FAIL(err, STATUS_UNAVAILABLE, "trainer rank %zu has not joined within %s",
                    ledger->quietest, deadline.text);
    }
    return FAIL(err, STATUS_UNAVAILABLE, "trainer rank %zu on %s has been away for over %s",
                ledger->quietest, quiet->host, deadline.text);
}

enum status ledger_admit(struct ledger *ledger, const struct seat *seat, uint64_t now_ms,
                         struct error *err)
{
    ledger->now_ms = now_ms;
    if (!holds_rank(ledger, seat)) {
        return fail_replaced(ledger, seat->rank, err);
    }
    if (ledger->phase == PHASE_FAILED) {
        *err = ledger->cause;
        return ledger->failure;
    }
    if (ledger->phase == PHASE_FINISHED) {
        return FAIL(err, STATUS_END, "the job has finished");
    }
    return STATUS_OK;
}

/* A dead process left a batch on other servers, and its successor's data did not have it. */
static bool cut_is_out_of_reach(const struct ledger *ledger)
{
    bool all_complete = true;
    for (size_t i = 0; i < ledger->trainers * ledger->workers; i++) {
        const struct ledger_rank *rank = &ledger->ranks[i / ledger->workers];
        if (!ledger->sync && rank->complete && ledger->marks[i] < ledger->target_marks[i]) {
            return true;
        }
        all_complete = all_complete && rank->complete && !rank->staged;
    }
    return ledger->sync && all_complete && ledger->applying == 0 &&
           ledger->step < ledger->target_step;
}

enum status ledger_check_cut(const struct ledger *ledger, uint64_t now_ms, struct error *err)
{
    if (cut_is_out_of_reach(ledger)) {
        return FAIL(err, STATUS_STALE,
                    "only some servers have a batch that is no longer in the data");
    }
    for (size_t i = 0; i < ledger->trainers * ledger->workers; i++) {
        const struct ledger_rank *rank = &ledger->ranks[i / ledger->workers];
        bool lags = ledger->sync ? ledger->step < ledger->target_step &&
                                       rank->barrier <= ledger->step && !rank->complete
                                 : ledger->marks[i] < ledger->target_marks[i];
        if (lags && !rank->connected && elapsed_ms(rank->heard_ms, now_ms) > CUT_PATIENCE_MS) {
            return FAIL(err, STATUS_IO,
                        "trainer rank %zu has gone with a batch that only some servers have, so "
                        "they cannot agree on a checkpoint until it is back",
                        i / ledger->workers);
        }
    }
    return STATUS_OK;
}

bool ledger_is_abandoned(const struct ledger *ledger, uint64_t now_ms)
{
    for (size_t i = 0; i < ledger->trainers; i++) {
        const struct ledger_rank *rank = &ledger->ranks[i];
        if (rank->connected ||
            (rank->token != 0 && elapsed_ms(rank->heard_ms, now_ms) <= rank->deadline_ms)) {
            return false;
        }
    }
    return true;
}

void ledger_list_hosts(const struct ledger *ledger, struct buffer *out)
{
    size_t listed = 0;
    for (size_t i = 0; i < ledger->trainers && listed <= HOSTS_LISTED_MAX; i++) {
        if (ledger->ranks[i].connected && listed++ == HOSTS_LISTED_MAX) {
            buffer_printf(out, ", ...");
        } else if (ledger->ranks[i].connected) {
            buffer_printf(out, "%srank %zu on %s", listed > 1 ? ", " : "", i,
                          ledger->ranks[i].host);
        }
    }
}

void ledger_describe(const struct ledger *ledger, struct job_state *state)
{
    state->phase = ledger->phase;
    state->generation = ledger->generation;
    state->run = ledger->run_id;
    state->fresh = ledger->run_fresh;
    state->step = ledger->step;
    state->epochs = ledger->epochs;
    state->events = ledger->events;
    state->old_generation = ledger->old_generation;
    state->held = ledger->step >= ledger->hold_step;
    state->saving = ledger->saving;
    state->save_wanted = ledger->wanted_step > ledger->cut_step;
    state->failure = state->save_wanted ? ledger->wanted_for : STATUS_OK;
    state->was_interrupted = ledger->was_interrupted;
    state->stopping = ledger->stopping;
    state->saved_step = ledger->saved_step;
    for (size_t i = ledger->trainers; i-- > 0;) {
        const struct ledger_rank *rank = &ledger->ranks[i];
        state->trainers += rank->is_member;
        state->complete += rank->is_member && rank->complete && !rank->staged;
        if (ledger_needs(ledger, i) && !rank->connected) {
            state->absent++;
            state->first_absent = i;
        }
    }
}
