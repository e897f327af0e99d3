/* link.h: a trainer's way to its shards, whether they are on servers or in its own process. */
#pragma once

#include "common/table/schema.h"
#include "common/wire/message.h"
#include "common/wire/tls.h"

#include <stdatomic.h>

#define WAIT_FOREVER UINT64_MAX

/* One request to the shards, and their replies. It is used again and again, by one thread at a
 * time; starting it gives up on the request before, which may still take effect. */
struct call {
    struct link *link;
    /* One for each server that was asked, until the next start. A prefetch leaves none. */
    const struct message *const *replies;
    size_t reply_count;
};

/* The servers that calls go to, at one moment. */
struct server_plan {
    uint64_t routing; /* A request with it fails with STATUS_MOVED once they have changed. */
    size_t servers;
    bool may_change; /* During a save that begins now. */
    uint16_t
        writers[PARTITION_COUNT]; /* Of each partition in a save, by their places in replies. */
};

struct link_ops {
    struct call *(*call_create)(struct link *link, bool interruptible);
    void (*call_destroy)(struct call *call);
    void (*call_start)(struct call *call, const struct message *request, const struct rows *rows);
    enum status (*call_wait)(struct call *call, uint64_t timeout_ms, struct error *err);
    void (*interrupt)(struct link *link, bool interrupted);
    void (*destroy)(struct link *link);
    const char *(*address)(const struct link *link, size_t server); /* NULL with no servers. */
    /* Likewise. */
    void (*begin_load)(struct link *link);
    void (*plan)(struct link *link, struct server_plan *plan, bool begins_save);
    void (*end_save)(struct link *link, const struct server_plan *saved);
};

struct link {
    const struct link_ops *ops;
    _Atomic size_t servers;        /* That calls go to. Under a placement it changes. */
    _Atomic bool wants_save;       /* At rank 0: a resize waits for a checkpoint. */
    const struct schema *schema;   /* Set by the owner before any rows move. */
    _Atomic uint64_t generation;   /* Goes into each request that names none. */
    const struct tls_context *tls; /* NULL for plain text. */
};

/* HOST:PORT of the server whose reply to a call to all is number `server`. NULL if embedded. */
static inline const char *link_address(const struct link *link, size_t server)
{
    return link->ops->address == NULL ? NULL : link->ops->address(link, server);
}

/* Rank 0, before it loads the job: spreads the partitions over the servers that are there now. */
static inline void link_begin_load(struct link *link)
{
    if (link->ops->begin_load != NULL) {
        link->ops->begin_load(link);
    }
}

/* A save puts off the end of a move, until link_end_save. */
static inline void link_plan(struct link *link, struct server_plan *plan, bool begins_save)
{
    *plan = (struct server_plan){.servers = 1};
    if (link->ops->plan != NULL) {
        link->ops->plan(link, plan, begins_save);
    }
}

/* `saved` is NULL if the save has failed. */
static inline void link_end_save(struct link *link, const struct server_plan *saved)
{
    if (link->ops->end_save != NULL) {
        link->ops->end_save(link, saved);
    }
}

/* NULL if out of memory. Any thread. */
static inline struct call *call_create(struct link *link, bool interruptible)
{
    return link->ops->call_create(link, interruptible);
}

static inline void call_destroy(struct call *call)
{
    if (call != NULL) {
        call->link->ops->call_destroy(call);
    }
}

/* A prefetch goes to the servers that own its ids, a READ_ROWS to the one that it names, a STATE
 * that waits and the FIRST_SERVER types to the first, and anything else to all. `rows` has an entry
 * for each table, or is NULL. A send's rows are the caller's again on return. A prefetch's must
 * stay in place, and are filled inside call_wait. Under a placement, all that a call points to must
 * stay until then: if the servers change, call_wait makes it again.
 *
 * On servers this returns at once. An embedded link does the work here, and may block. */
static inline void call_start(struct call *call, const struct message *request,
                              const struct rows *rows)
{
    call->link->ops->call_start(call, request, rows);
}

/* STATUS_AGAIN if the time ran out, with a server that has not answered in `err`. A failure names
 * the server. A call that was never started, or whose success was already returned, succeeds at
 * once. */
MUST_USE static inline enum status call_wait(struct call *call, uint64_t timeout_ms,
                                             struct error *err)
{
    return call->link->ops->call_wait(call, timeout_ms, err);
}

/* While it is on, interruptible calls fail with STATUS_CANCELLED instead of waiting. */
static inline void link_interrupt(struct link *link, bool interrupted)
{
    link->ops->interrupt(link, interrupted);
}

/* Its calls must have been destroyed. */
static inline void link_destroy(struct link *link)
{
    if (link != NULL) {
        link->ops->destroy(link);
    }
}
