#include "common/shard/ledger_status.h"

enum {
    /* Four heartbeats, at their slowest. */
    SILENT_MS = 2000,
    /* Without barriers, a rank is slow if the others have sent for this long without it, or if it
     * has done under half the steps of the fastest, once that has done this many. */
    IDLE_MS = 10000,
    TELLING_STEPS = 100,
    /* A stopping server waits this long for rank 0 to connect again. */
    RECONNECT_MS = 2000,
};

static bool is_at_barrier(const struct ledger *ledger, const struct ledger_rank *rank)
{
    return rank->barrier > ledger->step;
}

struct pace ledger_pace(const struct ledger *ledger)
{
    struct pace pace = {.first_joined_ms = ledger->now_ms, .barrier_ms = UINT64_MAX};
    for (size_t i = 0; i < ledger->trainers; i++) {
        const struct ledger_rank *rank = &ledger->ranks[i];
        if (rank->token != 0) {
            pace.first_joined_ms = MIN_OF(pace.first_joined_ms, rank->joined_ms);
        }
        if (is_at_barrier(ledger, rank)) {
            pace.barrier_ms = MIN_OF(pace.barrier_ms, rank->active_ms);
        }
        pace.active_ms = MAX_OF(pace.active_ms, rank->active_ms);
        pace.steps = MAX_OF(pace.steps, rank->steps);
    }
    return pace;
}

struct lateness ledger_lateness(const struct ledger *ledger, const struct pace *pace, size_t index)
{
    const struct ledger_rank *rank = &ledger->ranks[index];
    if (!ledger_needs(ledger, index)) {
        return (struct lateness){.reason = LATE_NOT};
    }
    uint64_t heard_ms = rank->token != 0 ? rank->heard_ms : pace->first_joined_ms;
    struct lateness late = {.duration_ms = elapsed_ms(heard_ms, ledger->now_ms),
                            .steps_behind = pace->steps - rank->steps};
    late.reason = !rank->connected               ? LATE_ABSENT
                  : late.duration_ms > SILENT_MS ? LATE_SILENT
                                                 : LATE_NOT;
    if (ledger->phase != PHASE_RUNNING || rank->complete) {
        return late;
    }
    uint64_t active_ms = MAX_OF(rank->active_ms, rank->joined_ms);
    bool lags = !ledger->sync && (elapsed_ms(active_ms, pace->active_ms) > IDLE_MS ||
                                  (pace->steps >= TELLING_STEPS && rank->steps < pace->steps / 2));
    late.is_awaited = pace->barrier_ms != UINT64_MAX && !is_at_barrier(ledger, rank);
    if (late.is_awaited || (lags && late.reason == LATE_NOT)) {
        late.reason = late.reason == LATE_NOT ? LATE_SLOW : late.reason;
        late.duration_ms = elapsed_ms(lags ? active_ms : pace->barrier_ms, ledger->now_ms);
    }
    return late;
}

enum parting ledger_stop(struct ledger *ledger, bool has_dir, uint64_t now_ms)
{
    if (has_dir && ledger->supervised && !ledger->stopping) {
        ledger->stopping = true;
        ledger_announce(ledger);
    }
    if (ledger->phase != PHASE_RUNNING) {
        return PARTING_CLEAN;
    }
    bool is_saved = ledger->step <= ledger->saved_step;
    if (!has_dir || ledger->may_stop) {
        return is_saved ? PARTING_CLEAN : has_dir ? PARTING_SAVE_FAILED : PARTING_NO_DIR;
    }
    const struct ledger_rank *leader = &ledger->ranks[0];
    bool is_led = leader->connected ? rank_presence(leader, now_ms, now_ms) != PRESENCE_GONE
                                    : elapsed_ms(leader->heard_ms, now_ms) <= RECONNECT_MS;
    /* A job that is saved now must still be held, or it would train on. */
    bool has_work = !is_saved || ledger_presence(ledger, now_ms, now_ms) != PRESENCE_GONE;
    if (is_led && has_work && (ledger->supervised || ledger->cutting || ledger->saving)) {
        return PARTING_WAIT;
    }
    return is_saved ? PARTING_CLEAN : ledger->supervised ? PARTING_NO_LEADER : PARTING_UNSUPERVISED;
}
