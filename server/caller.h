/* caller.h: one accepted connection, and the requests that it has made. Its loop's thread only.
 *
 * A quick request is served as it arrives. One that must wait, for a barrier or a save, is parked
 * and tried again. One that needs the disk gets a thread. So a loop never waits for a peer or
 * the disk. */
#pragma once

#include "server/acceptor.h"
#include "server/handlers.h"
#include "server/traffic.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct caller;

/* The callers of one loop. */
struct callers {
    uv_loop_t *loop;
    const struct service *service;
    struct acceptor *acceptor;
    /* Has callers_poke called on the loop's thread soon. Any thread may call it. */
    void (*ring)(void *context);
    void *context;
    _Atomic size_t count; /* With the sockets that are on their way to callers_accept. */
    LIST_HEAD(, caller) list;
    struct traffic traffic;
};

/* Takes over a socket from acceptor_accept, which `count` includes. When it has gone, even by a
 * failure here, `count` falls and `ring` is called. */
void callers_accept(struct callers *callers, int fd);
/* Tries the parked requests again, and answers those whose threads have ended. */
void callers_poke(struct callers *callers);
/* Call it often: it pokes, sends heartbeats, and closes silent connections. */
void callers_tick(struct callers *callers);
void callers_close(struct callers *callers);
