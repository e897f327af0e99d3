/* ledger.h: a job's life cycle on one server: who holds which rank, which sends have been
 * applied, the barriers, and the cut for a save. It is a state machine with no I/O, no clock and
 * no lock, so tests can drive it through any order of events.
 *
 * A function that returns STATUS_AGAIN may be called again, with the same arguments, at any time;
 * it is worth doing once `changed` has been set. Every request may also arrive twice. */
#pragma once

#include "common/wire/message.h"
#include "common/wire/rank_flags.h"

enum {
    TRAINERS_MAX = 1 << 16,
    WORKERS_MAX = 1 << 10,
    ALL_WORKERS_MAX = 1 << 22
};

/* A connection's claim to a rank. A later attempt by the same process fences the earlier ones, so
 * a request that lingers on a dead connection can never overtake its retry. */
struct seat {
    uint64_t rank, token, attempt;
};

struct ledger_rank {
    uint64_t token, attempt; /* Of the holder; 0 before anyone joins. */
    char host[HOST_NAME_BYTES];
    bool connected;
    uint64_t deadline_ms, joined_ms, heard_ms;
    bool is_member; /* A rank that is none counts as complete. */
    bool is_ready;  /* Its holder has asked to be one. */
    bool complete, left;
    bool staged;               /* It has gradients waiting for the step. */
    uint64_t barrier, fetched; /* 1 + the last step for which each barrier is in. */
    uint64_t read_step;        /* Of its last prefetch. */
    uint64_t active_ms;        /* Of its last batch barrier; outside sync mode, its last send. */
    uint64_t waited_ms;        /* At the barriers that have opened. */
    uint64_t steps;            /* Its share of this generation's, outside sync mode. */
};

struct ledger {
    size_t trainers, workers; /* The ranks that there can be, and the streams of sends of each. */
    /* The ranks that the job starts with, and whose marks a checkpoint has. Fewer than `trainers`
     * only in an elastic job. */
    size_t first_trainers;
    /* Rank 0 may change the members. All ranks then have one mark, so any can go on for any other.
     */
    bool is_elastic;
    uint64_t failover_ms;
    uint8_t *rank_flags; /* [trainers]: room for ledger_rank_flags. */
    bool sync;
    bool supervised; /* Rank 0 is needed to the end, and ends the job. */

    enum phase phase;
    uint64_t generation;
    uint64_t old_generation;    /* As in a job_state. */
    uint64_t run_id, run_fresh; /* Kept for the ranks. */
    uint64_t step;
    /* Set if the trainers hold the dense parameters: this generation then ends with any of them. */
    char communicator[COMMUNICATOR_TEXT_BYTES];
    uint64_t epochs; /* Kept for the ranks: how many they train before they complete. */
    struct ledger_rank *ranks;
    /* Each is [trainers][workers]. A mark is the lowest sequence number that is still new. */
    uint64_t *marks;    /* Applied. */
    uint64_t *accepted; /* Applied or staged. */
    size_t applying;    /* Updates that were let through and have not ended. */

    /* A save holds all updates, learns the highest marks among the servers, lets through just
     * what it takes to reach them, and cuts there. */
    uint64_t hold_step;
    bool cutting, saving;
    uint64_t target_step;
    uint64_t *target_marks;
    uint64_t wanted_step, cut_step, saved_step;
    enum status wanted_for; /* The failure for which a rank last asked for a save, if any. */
    bool was_interrupted;   /* Rank 0 saved because it was told to stop, and none has led since. */
    bool stopping;          /* The server waits for rank 0 to save the job and keep it held. */
    bool may_stop;          /* Rank 0 has done so, or has given up. */

    enum status failure;
    struct error cause;

    size_t quietest; /* The needed rank that has been silent longest, as of `surveyed_ms`. */
    uint64_t surveyed_ms;
    uint64_t now_ms; /* As of the last ledger_admit. It times waits, and decides nothing. */

    uint64_t events; /* Counts the changes that a supervisor wants to hear of. */
    bool changed;    /* Set here; cleared by the owner. */
};

/* Takes the job's shape from a JOIN. ledger_fini is safe after a failure. */
MUST_USE enum status ledger_init(struct ledger *ledger, const struct join_request *join,
                                 struct error *err);
void ledger_fini(struct ledger *ledger);

static inline uint64_t elapsed_ms(uint64_t since_ms, uint64_t now_ms)
{
    return now_ms > since_ms ? now_ms - since_ms : 0;
}

/* All that a rank has waited at batch barriers. It never falls. */
uint64_t ledger_barrier_wait_ms(const struct ledger *ledger, size_t index);
/* Those that a checkpoint has. */
struct bytes ledger_marks(const struct ledger *ledger);
void ledger_announce(struct ledger *ledger);
/* STATUS_STALE unless this is the generation that the tables hold. */
MUST_USE enum status ledger_check_generation(const struct ledger *ledger, uint64_t generation,
                                             struct error *err);
/* Begins a new generation; the owner then waits for `applying` to be 0 and replaces the tables. */
MUST_USE enum status ledger_begin_load(struct ledger *ledger, uint64_t generation, uint64_t now_ms,
                                       struct error *err);
/* `marks` is empty, or has at least those of ledger_marks. */
void ledger_end_load(struct ledger *ledger, uint64_t step, struct bytes marks);
void ledger_open(struct ledger *ledger, uint64_t epochs);
/* Once all ranks have completed: begins a generation on the same tables, in which none has. */
MUST_USE enum status ledger_advance(struct ledger *ledger, uint64_t generation,
                                    const struct advance_request *advance, uint64_t now_ms,
                                    struct error *err);
/* In an elastic job, before any rank has taken up the generation. */
MUST_USE enum status ledger_set_members(struct ledger *ledger, struct bytes members,
                                        struct error *err);
/* Begins a generation on the same tables, with other members. STATUS_AGAIN while the step that it
 * names is due or being applied. If the generation has changed, the owner drops what is staged. */
MUST_USE enum status ledger_regroup(struct ledger *ledger, uint64_t generation,
                                    const struct regroup_request *regroup, uint64_t now_ms,
                                    struct error *err);
/* Makes the running generation stale, so that rank 0 loads another. */
void ledger_spoil(struct ledger *ledger);
void ledger_finish(struct ledger *ledger, size_t rank);
void ledger_fail(struct ledger *ledger, enum status status, const char *cause);

enum verdict {
    VERDICT_APPLY,     /* Apply it, then call ledger_end_apply. */
    VERDICT_STAGE,     /* Keep it for the step. */
    VERDICT_DUPLICATE, /* Acknowledge it, and do nothing. */
    VERDICT_WAIT,
    VERDICT_TOO_LATE, /* The rank has completed. */
};

enum verdict ledger_claim_send(struct ledger *ledger, size_t rank, const struct send_request *send);
/* Sync mode. Writing whole rows twice does no harm, so they need no sequence number. */
enum verdict ledger_claim_whole_rows(struct ledger *ledger, size_t rank);
void ledger_end_apply(struct ledger *ledger);

/* Each returns STATUS_OK once the step is applied, all have fetched, or the rank's last gradients
 * are applied; else STATUS_AGAIN. */
enum status ledger_batch_barrier(struct ledger *ledger, size_t rank, uint64_t step);
enum status ledger_fetch_barrier(struct ledger *ledger, size_t rank, uint64_t step);
enum status ledger_complete(struct ledger *ledger, size_t rank);
/* Whether a sync step would be due once all ranks had come. */
bool ledger_may_step(const struct ledger *ledger);
/* If true, apply all that is staged, then call ledger_end_step. */
bool ledger_claim_step(struct ledger *ledger);
void ledger_end_step(struct ledger *ledger, uint64_t generation);

/* Stops updates once the job is at `step`, and calls off any cut. STATUS_OK when the marks can be
 * read: if that holds the job, they will not move. */
enum status ledger_hold(struct ledger *ledger, uint64_t step);
MUST_USE enum status ledger_begin_cut(struct ledger *ledger, uint64_t step, struct bytes marks,
                                      struct error *err);
/* In sync mode. A cut ahead of this server shows that another has applied the
 * step, so all its gradients are here: the barriers that are missing count as sent. */
void ledger_force_step(struct ledger *ledger);
bool ledger_cut_is_reached(const struct ledger *ledger);
/* Once the owner has its snapshots: updates go on, up to the next hold. */
void ledger_end_cut(struct ledger *ledger, uint64_t hold_step);
