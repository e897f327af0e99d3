/* channel.h: the conversation with one server, across any number of connections. Private to
 * common/client; its loop's thread only. */
#pragma once

#include "common/wire/connection.h"
#include "common/wire/endpoint.h"

#include <sys/queue.h>

/* One request to one server, and its reply. */
struct exchange {
    struct packet packet; /* First, so that a packet leads to its exchange. */
    uint64_t id, type;
    struct message reply; /* Points into `reply_body`. */
    struct buffer reply_body;
    bool answered;
    TAILQ_ENTRY(exchange) queue;

    /* For the link. */
    struct remote_server *server;
    bool is_own;              /* No call has made it. */
    struct remote_call *call; /* NULL once nobody waits for it. */
    bool returned;
};

TAILQ_HEAD(exchange_queue, exchange);

struct channel_events {
    /* The exchange has its reply, and is the owner's again. */
    void (*answered)(void *owner, struct exchange *exchange);
    /* The server is given up on. */
    void (*failed)(void *owner, enum status status, const char *cause);
};

enum channel_state {
    CHANNEL_RESTING,
    CHANNEL_RESOLVING,
    CHANNEL_CONNECTING, /* Until the end of the TLS handshake, if there is one. */
    CHANNEL_REJOINING,  /* Connected; requests wait until the server has taken the rank back. */
    CHANNEL_READY,
    CHANNEL_CLOSING,
};

struct channel {
    char name[sizeof(struct endpoint) + 4];
    struct endpoint endpoint;
    uv_loop_t *loop;
    uint64_t deadline_ms;
    const struct tls_context *tls; /* NULL for plain text. Set it before the loop runs. */
    const struct channel_events *events;
    void *owner;
    bool is_optional;   /* It has no deadline, and its silence is not logged. */
    uint64_t needed_ms; /* When it last ceased to be. */

    enum channel_state state;
    bool stopped;
    struct connection connection;
    uv_getaddrinfo_t lookup;
    uv_connect_t connect;
    uint64_t attempts;
    uint64_t refusals; /* Handshakes that failed since the last good one. */
    uint64_t attempt_ms, retry_ms, ticked_ms, heard_ms, logged_ms;
    bool was_heard;    /* On this connection. */
    bool has_answered; /* On any. */
    bool is_refused;   /* Nothing listens at any of its addresses. */
    size_t address_count, refused_connects;
    char trouble[256]; /* Why the last connection failed. */

    struct exchange_queue sent;    /* Not answered yet; sent again on each new connection. */
    struct exchange_queue waiting; /* Sends, and what follows them, beyond the window. */
    size_t window_count, window_bytes;
    size_t message_bytes_max; /* The server's. */

    struct buffer join; /* The header of the JOIN, once there has been one. */
    bool joined, joins_itself;
    struct packet rejoin;
};

/* Any thread, before the loop runs. */
MUST_USE enum status channel_init(struct channel *channel, const char *name, uv_loop_t *loop,
                                  uint64_t deadline_ms, const struct channel_events *events,
                                  void *owner, struct error *err);
/* After the loop has ended. The exchanges that are left move to `orphans`. */
void channel_fini(struct channel *channel, struct exchange_queue *orphans);

void channel_submit(struct channel *channel, struct exchange *exchange);
/* Call it often: it connects, sends heartbeats and watches the deadline. */
void channel_tick(struct channel *channel);
/* Closes until channel_resume, so that the loop can end. */
void channel_stop(struct channel *channel);
/* Ends the connection, and answers every exchange with STATUS_MOVED. */
void channel_reset(struct channel *channel);

static inline void channel_resume(struct channel *channel)
{
    channel->stopped = false;
}

/* Each new connection sends this JOIN before anything else. */
static inline void channel_join_as(struct channel *channel, const struct message *join)
{
    buffer_clear(&channel->join);
    message_encode(join, &channel->join);
    channel->joins_itself = true;
}

static inline bool channel_joins(const struct channel *channel)
{
    return channel->joined || channel->joins_itself;
}
