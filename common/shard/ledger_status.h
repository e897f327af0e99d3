/* ledger_status.h: the part of the ledger that an operator asks: who is late, and whether the
 * server may stop. Times are as of `now_ms`. */
#pragma once

#include "common/shard/ledger_ranks.h"

/* How far the foremost ranks are. */
struct pace {
    uint64_t first_joined_ms, active_ms, steps;
    uint64_t barrier_ms; /* Since when one waits at the barrier, or UINT64_MAX. */
};

struct lateness {
    enum late_reason reason;
    bool is_awaited; /* By a barrier. */
    /* Of that wait; else since it was heard or, if it is slow, since it last sent. */
    uint64_t duration_ms;
    uint64_t steps_behind;
};

enum parting {
    PARTING_CLEAN,
    PARTING_WAIT,
    /* Why the steps since the last checkpoint are lost. */
    PARTING_SAVE_FAILED,
    PARTING_NO_DIR,
    PARTING_NO_LEADER,
    PARTING_UNSUPERVISED,
};

struct pace ledger_pace(const struct ledger *ledger);
struct lateness ledger_lateness(const struct ledger *ledger, const struct pace *pace, size_t index);
/* The server wants to stop: asks rank 0 for a save, and says how things stand. */
enum parting ledger_stop(struct ledger *ledger, bool has_dir, uint64_t now_ms);
