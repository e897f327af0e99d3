#include "common/shard/ledger.h"

#include "common/base/text.h"

#include <stdlib.h>
#include <string.h>

static size_t mark_count(const struct ledger *ledger)
{
    return ledger->trainers * ledger->workers;
}

enum status ledger_init(struct ledger *ledger, const struct join_request *join, struct error *err)
{
    *ledger = (struct ledger){.trainers = MAX_OF(join->trainers, join->ranks_max),
                              .first_trainers = join->trainers,
                              .is_elastic = join->ranks_max != 0,
                              .failover_ms = join->failover_ms,
                              .workers = join->workers,
                              .sync = join->sync != 0,
                              .supervised = join->supervised != 0,
                              .hold_step = HOLD_NEVER};
    if (join->trainers == 0 || ledger->trainers > TRAINERS_MAX || join->workers == 0 ||
        join->workers > WORKERS_MAX || mark_count(ledger) > ALL_WORKERS_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "a job has 1 to %d trainers of 1 to %d workers, and %d workers at most",
                    TRAINERS_MAX, WORKERS_MAX, ALL_WORKERS_MAX);
    }
    if (ledger->is_elastic && !(ledger->sync && ledger->supervised)) {
        return FAIL(err, STATUS_INVALID, "trainers can come and go only in sync mode");
    }
    ledger->rank_flags = calloc(ledger->trainers, 1);
    ledger->ranks = calloc(ledger->trainers, sizeof *ledger->ranks);
    ledger->marks = calloc(3 * mark_count(ledger), sizeof *ledger->marks);
    if (ledger->ranks == NULL || ledger->marks == NULL || ledger->rank_flags == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < ledger->trainers; i++) {
        ledger->ranks[i].is_member = i < ledger->first_trainers;
        ledger->ranks[i].complete = !ledger->ranks[i].is_member;
    }
    ledger->accepted = ledger->marks + mark_count(ledger);
    ledger->target_marks = ledger->accepted + mark_count(ledger);
    return STATUS_OK;
}

void ledger_fini(struct ledger *ledger)
{
    free(ledger->ranks);
    free(ledger->marks);
    free(ledger->rank_flags);
}

struct bytes ledger_marks(const struct ledger *ledger)
{
    return (struct bytes){ledger->marks,
                          ledger->first_trainers * ledger->workers * sizeof *ledger->marks};
}

/* Makes what has been accepted count as applied. */
static void move_marks(struct ledger *ledger)
{
    if (ledger->is_elastic) {
        uint64_t highest = 0;
        for (size_t i = 0; i < mark_count(ledger); i++) {
            highest = MAX_OF(highest, ledger->accepted[i]);
        }
        for (size_t i = 0; i < mark_count(ledger); i++) {
            ledger->accepted[i] = highest;
        }
    }
    memcpy(ledger->marks, ledger->accepted, mark_count(ledger) * sizeof *ledger->marks);
}

void ledger_announce(struct ledger *ledger)
{
    ledger->events++;
    ledger->changed = true;
}

static void enter_phase(struct ledger *ledger, enum phase phase)
{
    ledger->phase = phase;
    ledger->cutting = false;
    ledger->saving = false;
    ledger_announce(ledger);
}

enum status ledger_check_generation(const struct ledger *ledger, uint64_t generation,
                                    struct error *err)
{
    if (ledger->phase == PHASE_NEW) {
        return FAIL(err, STATUS_STALE,
                    "the server has restarted, and holds none of the job's rows");
    }
    if (generation != ledger->generation || ledger->phase == PHASE_LOADING) {
        return FAIL(err, STATUS_STALE, "the job has been loaded again");
    }
    return STATUS_OK;
}

uint64_t ledger_barrier_wait_ms(const struct ledger *ledger, size_t index)
{
    const struct ledger_rank *rank = &ledger->ranks[index];
    return rank->waited_ms +
           (rank->barrier > ledger->step ? elapsed_ms(rank->active_ms, ledger->now_ms) : 0);
}

static void begin_generation(struct ledger *ledger, uint64_t generation, uint64_t now_ms)
{
    ledger->old_generation = ledger->is_elastic ? ledger->generation : 0;
    ledger->generation = generation;
    ledger->communicator[0] = '\0';
    ledger->may_stop = ledger->was_interrupted = false;
    for (size_t i = 0; i < ledger->trainers; i++) {
        struct ledger_rank *rank = &ledger->ranks[i];
        /* A rank that was free to leave is needed again, and gets a whole deadline to return. */
        rank->heard_ms = rank->complete && !ledger->is_elastic ? now_ms : rank->heard_ms;
        rank->complete = !rank->is_member;
        rank->left = rank->staged = false;
        rank->waited_ms = ledger_barrier_wait_ms(ledger, i);
        rank->barrier = rank->fetched = rank->steps = 0;
        rank->active_ms = now_ms;
    }
}

enum status ledger_begin_load(struct ledger *ledger, uint64_t generation, uint64_t now_ms,
                              struct error *err)
{
    if (generation == 0 || generation < ledger->generation) {
        return FAIL(err, STATUS_STALE, "a newer load has taken this one's place");
    }
    if (generation == ledger->generation) {
        return STATUS_OK;
    }
    begin_generation(ledger, generation, now_ms);
    ledger->old_generation = 0;
    enter_phase(ledger, PHASE_LOADING);
    return STATUS_OK;
}

void ledger_end_load(struct ledger *ledger, uint64_t step, struct bytes marks)
{
    for (size_t i = 0; i < mark_count(ledger); i++) {
        ledger->accepted[i] = i < marks.size / sizeof(uint64_t) ? integer_at(marks, i) : 0;
    }
    move_marks(ledger);
    ledger->step = ledger->wanted_step = ledger->cut_step = ledger->saved_step = step;
    ledger->hold_step = HOLD_NEVER;
    enter_phase(ledger, PHASE_LOADED);
}

enum status ledger_advance(struct ledger *ledger, uint64_t generation,
                           const struct advance_request *advance, uint64_t now_ms,
                           struct error *err)
{
    if (ledger->phase == PHASE_RUNNING && ledger->generation == generation) {
        return STATUS_OK;
    }
    TRY(ledger_check_generation(ledger, advance->old_generation, err));
    bool is_due = ledger->phase == PHASE_RUNNING && generation > ledger->generation;
    for (size_t i = 0; i < ledger->trainers; i++) {
        is_due = is_due && ledger->ranks[i].complete && !ledger->ranks[i].staged;
    }
    if (!is_due) {
        return FAIL(err, STATUS_INVALID, "a job advances only when all its ranks have completed");
    }
    begin_generation(ledger, generation, now_ms);
    ledger->epochs = advance->epochs;
    if (advance->round.size > 0) {
        memset(ledger->marks, 0, mark_count(ledger) * sizeof *ledger->marks);
        memset(ledger->accepted, 0, mark_count(ledger) * sizeof *ledger->accepted);
    }
    ledger_announce(ledger);
    return STATUS_OK;
}

static enum status check_members(const struct ledger *ledger, struct bytes members,
                                 struct error *err)
{
    return ledger->is_elastic && members.size == ledger->trainers &&
                   rank_has_flag(members, 0, RANK_MEMBER)
               ? STATUS_OK
               : FAIL(err, STATUS_PROTOCOL, "a list of members does not fit the job");
}

enum status ledger_set_members(struct ledger *ledger, struct bytes members, struct error *err)
{
    TRY(check_members(ledger, members, err));
    for (size_t i = 0; i < ledger->trainers; i++) {
        ledger->ranks[i].is_member = rank_has_flag(members, i, RANK_MEMBER);
        ledger->ranks[i].complete = !ledger->ranks[i].is_member;
    }
    return STATUS_OK;
}

static bool can_reach(const struct ledger *ledger, uint64_t step)
{
    bool has_staged = false;
    for (size_t i = 0; i < ledger->trainers; i++) {
        has_staged |= ledger->ranks[i].staged;
    }
    return ledger->phase == PHASE_RUNNING &&
           (step == ledger->step ? ledger->applying == 0 : step == ledger->step + 1 && has_staged);
}

enum status ledger_regroup(struct ledger *ledger, uint64_t generation,
                           const struct regroup_request *regroup, uint64_t now_ms,
                           struct error *err)
{
    if (ledger->phase == PHASE_RUNNING && ledger->generation == generation) {
        return STATUS_OK;
    }
    TRY(ledger_check_generation(ledger, regroup->old_generation, err));
    TRY(check_members(ledger, regroup->members, err));
    if (generation < ledger->generation || !can_reach(ledger, regroup->step)) {
        ledger_spoil(ledger);
        return FAIL(err, STATUS_STALE, "the servers cannot agree on a step");
    }
    ledger->hold_step = 0;
    ledger->cutting = ledger->step < regroup->step;
    if (ledger->cutting) {
        ledger->target_step = regroup->step;
        ledger_force_step(ledger);
        return STATUS_AGAIN;
    }
    begin_generation(ledger, generation, now_ms);
    memcpy(ledger->accepted, ledger->marks, mark_count(ledger) * sizeof *ledger->marks);
    ledger->epochs = regroup->epochs;
    ledger->hold_step = regroup->hold_step;
    ledger_announce(ledger);
    return ledger_set_members(ledger, regroup->members, err);
}

void ledger_open(struct ledger *ledger, uint64_t epochs)
{
    if (ledger->phase == PHASE_LOADED) {
        ledger->epochs = epochs;
        enter_phase(ledger, PHASE_RUNNING);
    }
}

void ledger_spoil(struct ledger *ledger)
{
    if (ledger->phase == PHASE_RUNNING) {
        enter_phase(ledger, PHASE_LOADING);
    }
}

void ledger_finish(struct ledger *ledger, size_t rank)
{
    bool all_left = true;
    ledger->ranks[rank].left = ledger->ranks[rank].complete;
    for (size_t i = 0; i < ledger->trainers; i++) {
        all_left = all_left && ledger->ranks[i].left;
    }
    if (ledger->supervised ? rank == 0 : all_left) {
        enter_phase(ledger, PHASE_FINISHED);
    }
}

void ledger_fail(struct ledger *ledger, enum status status, const char *cause)
{
    if (ledger->phase < PHASE_FINISHED) {
        ledger->failure = status;
        TEXT_COPY(ledger->cause.message, cause);
        enter_phase(ledger, PHASE_FAILED);
    }
}

static bool is_held(const struct ledger *ledger)
{
    return ledger->step >= ledger->hold_step;
}

enum verdict ledger_claim_send(struct ledger *ledger, size_t rank, const struct send_request *send)
{
    size_t worker = rank * ledger->workers + send->worker;
    struct ledger_rank *sender = &ledger->ranks[rank];
    if (send->sequence < ledger->accepted[worker]) {
        return VERDICT_DUPLICATE;
    }
    if (sender->complete) {
        return VERDICT_TOO_LATE;
    }
    if (ledger->sync) {
        /* Behind the rank's barrier, it belongs to the next step. */
        if (sender->barrier > ledger->step) {
            return VERDICT_WAIT;
        }
        ledger->accepted[worker] = send->sequence + 1;
        sender->staged = true;
        return VERDICT_STAGE;
    }
    if (ledger->cutting ? send->sequence >= ledger->target_marks[worker] : is_held(ledger)) {
        return VERDICT_WAIT;
    }
    ledger->marks[worker] = ledger->accepted[worker] = send->sequence + 1;
    ledger->step += send->steps;
    sender->steps += send->steps;
    sender->active_ms = ledger->now_ms;
    ledger->applying++;
    return VERDICT_APPLY;
}

enum verdict ledger_claim_whole_rows(struct ledger *ledger, size_t rank)
{
    struct ledger_rank *sender = &ledger->ranks[rank];
    if (sender->complete) {
        return VERDICT_TOO_LATE;
    }
    if (sender->barrier > ledger->step) {
        return VERDICT_WAIT;
    }
    sender->staged = true;
    return VERDICT_STAGE;
}

void ledger_end_apply(struct ledger *ledger)
{
    ASSERT(ledger->applying > 0);
    if (--ledger->applying == 0 && (is_held(ledger) || ledger->phase != PHASE_RUNNING)) {
        ledger_announce(ledger);
    }
}

enum status ledger_batch_barrier(struct ledger *ledger, size_t rank, uint64_t step)
{
    if (step == ledger->step && !ledger->ranks[rank].complete) {
        if (ledger->ranks[rank].barrier <= step) {
            ledger->ranks[rank].active_ms = ledger->now_ms;
        }
        ledger->ranks[rank].barrier = step + 1;
        ledger_fetch_barrier(ledger, rank, step);
    }
    return step < ledger->step || ledger->ranks[rank].complete ? STATUS_OK : STATUS_AGAIN;
}

enum status ledger_fetch_barrier(struct ledger *ledger, size_t rank, uint64_t step)
{
    if (step != ledger->step) {
        return step < ledger->step ? STATUS_OK : STATUS_AGAIN;
    }
    bool is_news = ledger->ranks[rank].fetched != step + 1;
    ledger->ranks[rank].fetched = step + 1;
    for (size_t i = 0; i < ledger->trainers; i++) {
        if (!ledger->ranks[i].complete && ledger->ranks[i].fetched <= step) {
            return STATUS_AGAIN;
        }
    }
    ledger->changed |= is_news;
    return STATUS_OK;
}

enum status ledger_complete(struct ledger *ledger, size_t rank)
{
    if (!ledger->ranks[rank].complete) {
        ledger->ranks[rank].complete = true;
        ledger_announce(ledger);
    }
    return ledger->ranks[rank].staged ? STATUS_AGAIN : STATUS_OK;
}

bool ledger_may_step(const struct ledger *ledger)
{
    return ledger->sync && ledger->phase == PHASE_RUNNING && ledger->applying == 0 &&
           (ledger->cutting ? ledger->step < ledger->target_step : !is_held(ledger));
}

bool ledger_claim_step(struct ledger *ledger)
{
    if (!ledger_may_step(ledger)) {
        return false;
    }
    bool anyone = false;
    for (size_t i = 0; i < ledger->trainers; i++) {
        const struct ledger_rank *rank = &ledger->ranks[i];
        bool arrived = rank->barrier > ledger->step;
        if (!arrived && !rank->complete) {
            return false;
        }
        anyone = anyone || arrived || rank->staged;
    }
    ledger->applying += anyone;
    return anyone;
}

void ledger_end_step(struct ledger *ledger, uint64_t generation)
{
    if (generation == ledger->generation) {
        move_marks(ledger);
        for (size_t i = 0; i < ledger->trainers; i++) {
            ledger->events += ledger->ranks[i].complete && ledger->ranks[i].staged;
            ledger->ranks[i].staged = false;
            ledger->ranks[i].waited_ms = ledger_barrier_wait_ms(ledger, i);
        }
        ledger->step++;
    }
    ledger->changed = true;
    ledger_end_apply(ledger);
}

enum status ledger_hold(struct ledger *ledger, uint64_t step)
{
    ledger->changed |= ledger->cutting || ledger->hold_step != step;
    ledger->hold_step = step;
    ledger->cutting = false;
    return is_held(ledger) && ledger->applying > 0 ? STATUS_AGAIN : STATUS_OK;
}

enum status ledger_begin_cut(struct ledger *ledger, uint64_t step, struct bytes marks,
                             struct error *err)
{
    bool reachable = is_held(ledger) && marks.size == ledger_marks(ledger).size &&
                     (!ledger->sync || step >= ledger->step);
    for (size_t i = 0; reachable && i < marks.size / sizeof(uint64_t); i++) {
        ledger->target_marks[i] = integer_at(marks, i);
        reachable = ledger->target_marks[i] >= ledger->marks[i];
    }
    if (!reachable) {
        return FAIL(err, STATUS_IO, "the job is no longer held where the save wanted it");
    }
    ledger->target_step = step;
    ledger->cutting = true;
    ledger->changed = true;
    return STATUS_OK;
}

void ledger_force_step(struct ledger *ledger)
{
    bool lags = ledger->sync && ledger->cutting && ledger->step < ledger->target_step;
    for (size_t i = 0; lags && i < ledger->trainers; i++) {
        (void)ledger_batch_barrier(ledger, i, ledger->step);
    }
}

bool ledger_cut_is_reached(const struct ledger *ledger)
{
    if (!ledger->cutting || ledger->applying > 0) {
        return false;
    }
    return ledger->sync ? ledger->step == ledger->target_step
                        : memcmp(ledger->marks, ledger->target_marks,
                                 mark_count(ledger) * sizeof *ledger->marks) == 0;
}

void ledger_end_cut(struct ledger *ledger, uint64_t hold_step)
{
    ledger->cutting = false;
    ledger->saving = true;
    ledger->cut_step = ledger->step;
    ledger->hold_step = hold_step;
    ledger_announce(ledger);
}
