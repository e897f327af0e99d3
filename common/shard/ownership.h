/* ownership.h: one server's part in a job's placement: the version that it has stored, the
 * partitions that it owns, and the gate that stops the job for a move. Like the ledger, whose lock
 * covers it, it is a state machine with no I/O, no clock and no lock. */
#pragma once

#include "common/shard/ledger.h"
#include "common/wire/placement.h"

/* What the server has copied under the stored version, for a layout that is to come. */
struct intake {
    bool has_begun, is_exact;
    struct partition_set partitions;
    uint64_t since; /* It has every row that was written up to this step. */
};

struct ownership {
    uint64_t replicas; /* 0 if the job has no placement: the partitions are then fixed. */
    struct partition_set owned, owned_first;

    uint64_t version, layout; /* 0 before the first PLACE. */
    struct buffer encoded;
    bool is_confirmed;
    size_t slot, members;
    uint64_t changes;      /* Counts those of the layout and of the members. */
    uint64_t member_since; /* The version that made it a member; 0 if it is none. */
    bool is_spare;         /* Every partition has another owner. */
    bool has_left;         /* A resize has removed it. */
    bool is_stopping, is_leaving;

    uint64_t gate; /* The first step for which it takes nothing, or 0. */
    uint64_t moving;
    struct intake intake;
    bool has_surplus; /* Its tables may have rows of partitions that it does not own. */
    bool is_shedding;

    uint64_t resize; /* The last that `trainer resize` asked for. */
    struct buffer wanted;
};

MUST_USE enum status ownership_init(struct ownership *ownership, const struct join_request *join,
                                    struct error *err);
void ownership_fini(struct ownership *ownership);

/* A trainer may know that the server was dropped before rank 0 can tell it so. */
void ownership_join(struct ownership *ownership, struct ledger *ledger,
                    const struct join_request *join);
/* Serves a PLACE. The report points into `ownership`. */
MUST_USE enum status ownership_place(struct ownership *ownership, struct ledger *ledger,
                                     const struct place_request *place, struct place_report *report,
                                     struct error *err);

/* For a PULL: sets `intake.partitions` in a first pass, and decodes the stored placement. */
MUST_USE enum status ownership_begin_pass(struct ownership *ownership,
                                          const struct pull_request *pull, struct placement *stored,
                                          struct error *err);
/* Its tables are new. */
void ownership_note_load(struct ownership *ownership);

/* Whether the server has been given a placement in which it is no member. */
bool ownership_is_out(const struct ownership *ownership);
/* Whether it stands at its gate, with nothing staged. Its ledger then stays as it is. */
bool ownership_is_sealed(const struct ownership *ownership, const struct ledger *ledger);
/* STATUS_MOVED if the request does not fit the placement, or would pass the gate. */
MUST_USE enum status ownership_admit(const struct ownership *ownership, const struct ledger *ledger,
                                     const struct message *request, struct error *err);
