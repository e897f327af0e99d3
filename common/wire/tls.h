/* tls.h: TLS 1.3 with a pre-shared key, from bytes to bytes. No I/O. docs/internals/connections.md
 * has the rules. Any thread may use a context; a stream belongs to one thread. */
#pragma once

#include "common/base/memory.h"

struct tls_context;

enum tls_role {
    TLS_CLIENT,
    TLS_SERVER
};

/* With a NULL `secret_file`, `out` gets NULL, which stands for plain text. */
MUST_USE enum status tls_context_create(const char *secret_file, enum tls_role role,
                                        struct tls_context **out, struct error *err);
/* A client's context with the secret of `other`, which may be NULL. */
MUST_USE enum status tls_context_for_client(const struct tls_context *other,
                                            struct tls_context **out, struct error *err);
/* After its streams. NULL is allowed. */
void tls_context_destroy(struct tls_context *context);

/* One end of one stream. */
struct tls;

/* NULL if out of memory. */
struct tls *tls_create(const struct tls_context *context);
void tls_destroy(struct tls *tls);

/* Where the peer's next bytes belong, and how many fit. Only after a STATUS_AGAIN from below. */
void *tls_space(struct tls *tls, size_t *size);
void tls_received(struct tls *tls, size_t size);

/* Appends what the peer must get to `out`, after a failure too. STATUS_AGAIN: receive more.
 * STATUS_OK: the peer has proved that it has the secret. STATUS_INVALID: it has failed to.
 * STATUS_PROTOCOL: as a server, the peer is a client in plain text, and can be told so. */
MUST_USE enum status tls_handshake(struct tls *tls, struct buffer *out, struct error *err);
/* Whether the handshake has succeeded, and no damage was found since. The rest need that. */
bool tls_is_open(const struct tls *tls);

/* Decrypts up to `*size` bytes, and sets it to their number. STATUS_AGAIN: receive more.
 * STATUS_IO: the peer has ended the stream. STATUS_CORRUPT: it was changed on the way. */
MUST_USE enum status tls_read(struct tls *tls, void *data, size_t *size, struct error *err);
/* Appends the encrypted bytes to `out`. The peer must get all that is sealed, in this order. */
MUST_USE bool tls_seal(struct tls *tls, struct bytes plain, struct buffer *out);
