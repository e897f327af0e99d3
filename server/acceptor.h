/* acceptor.h: which connections get in. docs/internals/connections.md states the limits.
 *
 * A connection is a stranger until its first whole message, which under TLS follows the handshake.
 * Strangers are few and short-lived, and give way when the server is full. One that is refused for
 * its user is never read, so it stays a stranger. */
#pragma once

#include "common/base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct acceptor {
    size_t connections_max;
    struct tls_context *tls; /* NULL without a secret. */
    bool admits_own_user_only;
    _Atomic size_t connections, strangers;
    _Atomic uint64_t crowded_until_ms;
};

/* Raises the limit on open files as far as it goes. acceptor_fini is safe after a failure too. */
MUST_USE enum status acceptor_init(struct acceptor *acceptor, size_t connections_max,
                                   const char *secret_file, struct error *err);
void acceptor_fini(struct acceptor *acceptor);
/* From now on only this process's user, and root, get in. `listener` is on loopback. */
MUST_USE enum status acceptor_restrict_to_own_user(struct acceptor *acceptor, int listener,
                                                   struct error *err);

/* The main thread, when `listener` is readable. Returns the socket of a new stranger, or -1. While
 * it waits for a free place it sleeps a moment, since the listener stays readable. */
int acceptor_accept(struct acceptor *acceptor, int listener);

/* Any thread may call the rest. */

/* Fails, with words for the peer, unless the user at the other end of `fd` may come in.
 * STATUS_END if nobody is found there, as after a probe of the port. */
MUST_USE enum status acceptor_check_user(const struct acceptor *acceptor, int fd,
                                         struct error *err);
/* A stranger has sent a message. */
void acceptor_identify(struct acceptor *acceptor);
/* A socket has been closed. */
void acceptor_release(struct acceptor *acceptor, bool is_stranger);
/* How long a connection may stay a stranger, as things are now. */
uint64_t acceptor_patience_ms(const struct acceptor *acceptor);
/* Logs a warning about a peer, unless there have been many of late. */
void acceptor_warn(const char *format, ...) PRINTF_LIKE(1);
