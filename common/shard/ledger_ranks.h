/* ledger_ranks.h: the part of the ledger that knows who is there. */
#pragma once

#include "common/shard/ledger.h"

enum presence {
    PRESENCE_GONE,
    PRESENCE_UNSURE,
    PRESENCE_ALIVE
};

/* Whether the job cannot go on, or end, without the rank. */
bool ledger_needs(const struct ledger *ledger, size_t rank);
enum presence rank_presence(const struct ledger_rank *rank, uint64_t since_ms, uint64_t now_ms);
/* As of the last ledger_admit. It has flags of enum rank_flag. */
unsigned ledger_flags_of(const struct ledger *ledger, size_t index);
/* Those of all ranks, until the next call; empty unless the job is elastic. */
struct bytes ledger_rank_flags(struct ledger *ledger);
/* Whether any rank is alive. A process that was just killed may still look connected, so only a
 * sign of life well after `since_ms` counts. */
enum presence ledger_presence(const struct ledger *ledger, uint64_t since_ms, uint64_t now_ms);
/* `since_ms` is when the request first came. */
MUST_USE enum status ledger_join(struct ledger *ledger, const struct join_request *join,
                                 uint64_t since_ms, uint64_t now_ms, struct error *err);
void ledger_hear(struct ledger *ledger, const struct seat *seat, uint64_t heard_ms);
void ledger_disconnect(struct ledger *ledger, const struct seat *seat);
/* Fails if the seat is fenced, or the job is over. */
MUST_USE enum status ledger_admit(struct ledger *ledger, const struct seat *seat, uint64_t now_ms,
                                  struct error *err);
/* Fails if a needed rank has been away for longer than the deadline of the rank `asker`. In an
 * elastic job that can only be rank 0. */
MUST_USE enum status ledger_check_absence(struct ledger *ledger, size_t asker, uint64_t now_ms,
                                          struct error *err);
/* STATUS_IO if the cut waits for something that only a rank which has gone could send, and
 * STATUS_STALE if no rank ever will: only a load can then make the servers agree. */
MUST_USE enum status ledger_check_cut(const struct ledger *ledger, uint64_t now_ms,
                                      struct error *err);
/* Whether nobody is connected, nor has been for a whole deadline. */
bool ledger_is_abandoned(const struct ledger *ledger, uint64_t now_ms);
/* Appends "rank 0 on HOST, ..." for those that are connected. */
void ledger_list_hosts(const struct ledger *ledger, struct buffer *out);
/* Fills the fields of a STATE reply, but for those of one rank and of the tables. */
void ledger_describe(const struct ledger *ledger, struct job_state *state);
