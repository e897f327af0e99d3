/* remote.h: a link to pservers. A thread of its own keeps one connection to each, sends
 * heartbeats, reconnects, and sends again whatever was not answered. A server that stays silent
 * past the deadline fails every call from then on. */
#pragma once

#include "common/client/link.h"

/* Returns at once: the servers need not be up yet. `secret_file` is NULL for plain text. */
MUST_USE enum status remote_create(const char *const *servers, size_t count,
                                   const char *secret_file, uint64_t deadline_ms, struct link **out,
                                   struct error *err);
/* The same with a client's context, which must outlive the link. */
MUST_USE enum status remote_create_with(const char *const *servers, size_t count,
                                        const struct tls_context *tls, uint64_t deadline_ms,
                                        struct link **out, struct error *err);
