/* request.h: what passes between a shard and its host, which is a pserver or a trainer. */
#pragma once

#include "common/base/budget.h"
#include "common/base/task_pool.h"
#include "common/shard/ledger_ranks.h"
#include "common/shard/peer.h"
#include "common/table/schema.h"

struct shard_host {
    const char *root; /* Checkpoints stay under it; NULL for no limit. Must outlive the shard. */
    /* Says that a request which got STATUS_AGAIN may now go through. It is called with the
     * shard's lock held, so it must not call the shard. */
    void (*wake)(void *context);
    void *context;
    struct budget *budget; /* Of all the host's shards; NULL for no limit. Must outlive them. */
    struct task_pool *appliers;  /* For sync steps. With NULL, whoever waits for one applies it. */
    const struct dialer *dialer; /* For calls to other servers; or NULL. */
    bool is_embedded;            /* In the process of the job's one trainer. */
};

struct request {
    const struct message *message;
    struct seat seat;
    uint64_t arrived_ms;
    const struct rows *rows; /* For each table, in a prefetch (which fills them) or a send. */
};

struct reply {
    struct message message; /* The caller zeroes it. It may point into `storage`. */
    struct buffer storage;
};

/* Copies what one or two fields of the reply point at into its storage, and points them there.
 * `second` may be NULL. */
MUST_USE enum status reply_keep(struct reply *reply, struct bytes *first, struct bytes *second,
                                struct error *err);
