/* peer.h: calls to one server that need no job, as a server makes them to another. They wait, so
 * they are never for an event loop. One thread for each peer. */
#pragma once

#include "common/wire/message.h"
#include "common/wire/tls.h"

struct peer;

/* Opens peers. common/client implements it. Any thread. */
struct dialer {
    const struct peer_ops *ops;
    const struct tls_context *tls; /* A client's; NULL for plain text. It outlives the peers. */
};

struct peer_ops {
    enum status (*dial)(const struct dialer *dialer, const char *address, uint64_t deadline_ms,
                        struct peer **out, struct error *err);
    void (*start)(struct peer *peer, const struct message *request);
    /* STATUS_AGAIN if the time ran out. */
    enum status (*wait)(struct peer *peer, uint64_t timeout_ms, const struct message **reply,
                        struct error *err);
    void (*close)(struct peer *peer);
};

struct peer {
    const struct peer_ops *ops;
};

/* Asked now and then during long work, which a failure of `check` ends. {0} never does. */
struct cancel {
    enum status (*check)(void *context, struct error *err);
    void *context;
};

MUST_USE enum status cancel_check(struct cancel cancel, struct error *err);

/* Returns at once: the server need not be up yet. Once it has been silent for `deadline_ms`, every
 * call is STATUS_UNAVAILABLE. Until then a request is sent again on each new connection. */
MUST_USE enum status peer_dial(const struct dialer *dialer, const char *address,
                               uint64_t deadline_ms, struct peer **out, struct error *err);
/* NULL is allowed. */
void peer_close(struct peer *peer);

/* Gives up on the request before. */
void peer_start(struct peer *peer, const struct message *request);
/* `reply` stays until the next start. A failure names the server. */
MUST_USE enum status peer_wait(struct peer *peer, struct cancel cancel,
                               const struct message **reply, struct error *err);
MUST_USE enum status peer_call(struct peer *peer, const struct message *request,
                               struct cancel cancel, const struct message **reply,
                               struct error *err);
