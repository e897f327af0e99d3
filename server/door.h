/* door.h: which connections get in. docs/security.md states the limits.
 *
 * A connection is a stranger until its first whole message, which under TLS follows the handshake.
 * Strangers are few and short-lived, and give way when the server is full. One that is refused for
 * its user is never read, so it stays a stranger. */
#ifndef SHERD_SERVER_DOOR_H
#define SHERD_SERVER_DOOR_H

#include "common/base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct door {
    size_t connections_max;
    struct tls_context *tls;  /* NULL without a secret. */
    struct peer_users *users; /* NULL if every user gets in. */
    _Atomic size_t connections, strangers;
    _Atomic uint64_t crowded_until_ms;
};

/* Raises the limit on open files as far as it goes. door_fini is safe after a failure too. */
MUST_USE enum status door_init(struct door *door, size_t connections_max, const char *secret_file,
                               struct error *err);
void door_fini(struct door *door);
/* From now on only this process's user, and root, get in. `listener` is on loopback. */
MUST_USE enum status door_restrict_to_own_user(struct door *door, int listener, struct error *err);

/* The main thread, when `listener` is readable. Returns the socket of a new stranger, or -1. While
 * it waits for room it sleeps a moment, since the listener stays readable. */
int door_accept(struct door *door, int listener);

/* Any thread may call the rest. */

/* Fails, with words for the peer, unless the user at the other end of `fd` may come in.
 * STATUS_END if nobody is found there, as after a probe of the port. */
MUST_USE enum status door_check_user(const struct door *door, int fd, struct error *err);
/* A stranger has sent a message. */
void door_welcome(struct door *door);
/* A socket has been closed. */
void door_leave(struct door *door, bool is_stranger);
/* How long a connection may stay a stranger, as things are now. */
uint64_t door_patience_ms(const struct door *door);
/* Logs a warning about a peer, unless there have been many of late. */
void door_complain(const char *format, ...) PRINTF_LIKE(1);

#endif
