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

/* A job whose partitions may move. */
struct remote_job {
    const char *name, *dir; /* `dir` may be NULL. */
    uint64_t replicas, failover_ms;
};

/* As remote_create, for that job, or for none if `job` is NULL. The link finds the servers that the
 * job is on. Once it has joined with `replicas`, it follows the placement, which rank 0's keeps. */
MUST_USE enum status remote_create_for(const struct remote_job *job, const char *const *servers,
                                       size_t count, const char *secret_file, uint64_t deadline_ms,
                                       struct link **out, struct error *err);
