/* http_acceptor.h: the thread that accepts an HTTP server's connections, keeps their deadlines, and
 * sees refused ones out. libmicrohttpd could accept too, but would leave a burst of connections on
 * whichever of its threads woke first. */
#pragma once

#include "common/base/memory.h"
#include "common/http/http_clients.h"

enum {
    LINGERING_MAX = 64
};

/* The owner sets the first three, and zeroes the rest. */
struct http_acceptor {
    int listener; /* It does not block. The acceptor closes it. */
    struct MHD_Daemon *daemon;
    struct http_clients *clients;
    _Atomic size_t sockets; /* Accepted, and not yet released. */
    _Atomic bool is_draining, is_stopping;
    struct thread thread;
    struct lingering {
        int fd;
        uint64_t until_ms;
    } lingering[LINGERING_MAX]; /* Under the clients' lock. */
    size_t lingering_count;
};

MUST_USE enum status http_acceptor_start(struct http_acceptor *acceptor, struct error *err);
/* If it `drains`, it first closes the listener and waits for the requests in hand. */
void http_acceptor_stop(struct http_acceptor *acceptor, bool drains);
/* Once the daemon has stopped. */
void http_acceptor_fini(struct http_acceptor *acceptor);

/* Any thread, before it closes `fd`. A close with unread input would reset the connection, and the
 * client would lose the reply. So if it `lingers`, its input is thrown away for a while first. */
void http_acceptor_release(struct http_acceptor *acceptor, int fd, bool lingers);

/* The most files that a server has open for `count_max` clients of each kind. */
static inline size_t http_acceptor_files(size_t count_max)
{
    return 2 * (count_max + LINGERING_MAX);
}
