/* http_clients.h: an HTTP server's connections, and which of them it closes. Any thread.
 *
 * A connection is a stranger until a request of its own is admitted. The two kinds have a limit
 * each, so that no flood of strangers can push out a known client. A connection is only shut down
 * here; the thread that serves it closes it. */
#pragma once

#include "common/base/thread.h"

#include <stdatomic.h>
#include <sys/queue.h>

enum client_phase {
    CLIENT_IDLE,    /* No request has begun. */
    CLIENT_ASKING,  /* Its request is on the way. */
    CLIENT_SERVED,  /* The server is at work. */
    CLIENT_READING, /* The reply is on the way. */
};

struct http_client {
    int fd;
    bool is_known, is_dropped; /* Written under the lock. */
    _Atomic enum client_phase phase;
    _Atomic uint64_t since_ms;
    TAILQ_ENTRY(http_client) list;
};

struct http_clients {
    size_t count_max;     /* Of each kind. */
    uint64_t patience_ms; /* For a request, for a reply, and for an idle stranger. */
    uint64_t idle_ms;     /* For a known client between its requests. */
    struct monitor monitor;
    TAILQ_HEAD(, http_client) all; /* Oldest first, less those that were dropped. */
    size_t stranger_count, known_count;
    _Atomic uint64_t timed_out, crowded_out;
};

/* The caller sets the first three, and zeroes the rest. */
void http_clients_init(struct http_clients *clients);
void http_clients_fini(struct http_clients *clients);

/* If there are too many strangers, the one that has got least far gives way. */
void http_clients_add(struct http_clients *clients, struct http_client *client, int fd);
/* Before its socket is closed. */
void http_clients_remove(struct http_clients *clients, struct http_client *client);
/* False if the known clients are too many, and all of them are busy. */
MUST_USE bool http_clients_know(struct http_clients *clients, struct http_client *client);

void http_client_enter(struct http_client *client, enum client_phase phase);

/* Drops those whose time is up. Returns whether any other has a request in hand. */
bool http_clients_tick(struct http_clients *clients);
