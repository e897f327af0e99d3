/* peer_set.h: servers by their numbers in a list of addresses, each dialed when it is first needed.
 * One thread. */
#pragma once

#include "common/shard/peer.h"

/* How long a server may stay silent where the job can do without it. */
enum {
    SPARE_PEER_DEADLINE_MS = 5000
};

struct peer_set {
    const struct dialer *dialer;
    struct bytes addresses; /* Each with a NUL. They must stay. */
    uint64_t deadline_ms;   /* For silence. */
    uint64_t patience_ms;   /* Unless it is 0, a call that takes longer is STATUS_UNAVAILABLE. */
    struct cancel cancel;
    struct peer **peers; /* Starts as NULL. */
};

/* As the calls of peer.h. */
MUST_USE enum status peer_set_start(struct peer_set *set, size_t server,
                                    const struct message *request, struct error *err);
MUST_USE enum status peer_set_wait(struct peer_set *set, size_t server,
                                   const struct message **reply, struct error *err);
MUST_USE enum status peer_set_call(struct peer_set *set, size_t server,
                                   const struct message *request, const struct message **reply,
                                   struct error *err);
void peer_set_fini(struct peer_set *set);
