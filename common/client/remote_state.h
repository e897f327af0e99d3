/* remote_state.h: the inside of a remote link. Callers encode and decode on their own threads, in
 * remote_call.c. The I/O thread only moves finished packets, and the two meet at one lock. */
#pragma once

#include "common/base/thread.h"
#include "common/client/channel.h"
#include "common/client/link.h"
#include "common/client/route.h"

#define NO_SLOT SIZE_MAX

/* It stays until the link is destroyed. But for the channel's name, it is the I/O thread's. */
struct remote_server {
    struct channel channel;
    struct remote *remote;
    size_t slot;
    bool is_used;     /* Its channel runs. */
    bool is_member;   /* Calls go to it. */
    bool is_excluded; /* Before the join: it is down, and calls do without it. */
    bool has_told;    /* Which placement it has. */
    bool is_polled, has_task;
    uint64_t resume_ms; /* After a failure: when it is asked again. */
    SLIST_ENTRY(remote_server) list;
};

/* Whom a call goes to. Servers are numbered by their places here. */
struct routing {
    uint64_t number; /* Counts its changes. */
    uint64_t layout;
    size_t slots;
    size_t standbys; /* After the members: the servers that have only joined. */
    struct route_map map;
    uint16_t slot_of[SERVERS_MAX];
    struct remote_server *servers[SERVERS_MAX];
};

struct remote_call {
    struct call base;
    bool interruptible;
    struct message request;
    const struct rows *rows;
    struct route route;
    bool is_open; /* Started, and not yet seen to succeed. */
    size_t asked; /* The servers that `exchanges` has places for. */
    uint64_t started_ms;

    /* Under the link's lock. */
    uv_cond_t wake;
    size_t outstanding;
    bool is_deferred; /* Until the link has settled. */
    bool is_hopeless; /* A reply has come that makes the others pointless. */
    bool is_out_of_memory;
    LIST_ENTRY(remote_call) all;

    struct routing routing;
    struct exchange *exchanges[SERVERS_MAX]; /* NULL for one that was not asked. */
    struct buffer *bodies[SERVERS_MAX];
    const struct message *replies[SERVERS_MAX];
};

/* What callers have asked of the I/O thread. */
struct pending_work {
    bool follows, places_anew, begins_save, ends_save;
    uint64_t saved_routing;
};

struct remote {
    struct link base;
    struct tls_context *own_tls; /* Unless base.tls is borrowed. */
    uint64_t deadline_ms;
    struct thread thread;
    uv_loop_t loop;
    bool has_loop;
    uv_async_t bell;
    uv_timer_t timer;

    /* The I/O thread's. */
    const struct channel_events *events;
    SLIST_HEAD(, remote_server) servers;
    struct remote_server *listed[SERVERS_MAX], *by_slot[SERVERS_MAX];
    size_t listed_count;
    struct placed_job *job; /* NULL if the partitions are fixed. */
    bool has_news;

    uv_mutex_t lock;
    uint64_t last_id;
    struct exchange_queue submitted, spare;
    LIST_HEAD(, remote_call) calls;
    struct routing routing;
    bool is_settled; /* Calls may start. */
    bool is_fixed;   /* A job with no placement has been joined, so the routing stays. */
    struct pending_work pending;
    struct buffer join;  /* The header of the JOIN of a job with a placement. */
    uint64_t supersedes; /* For that JOIN. */
    bool is_by_name;
    _Atomic bool is_moving;
    bool interrupted, stopping;
    enum status failure;
    struct error cause;
};

/* These need the lock. The first is NULL if out of memory. */
struct exchange *remote_take_exchange(struct remote *remote, struct remote_server *server,
                                      const struct message *request);
void remote_recycle(struct remote *remote, struct exchange *exchange);
void remote_wake_all(struct remote *remote);

/* Fails every call from now on. */
void remote_fail(struct remote *remote, enum status status, const char *cause);
