/* io_thread.h: a thread with a libuv loop, and the callers on it. Any thread may call these. */
#pragma once

#include "server/acceptor.h"
#include "server/handlers.h"
#include "server/traffic.h"

struct io_thread;

/* If `out` is set, it must be stopped and destroyed, even after a failure. */
MUST_USE enum status io_thread_create(const struct service *service, struct acceptor *acceptor,
                                      struct io_thread **out, struct error *err);
/* Closes its connections, and waits for it and for their requests. Until io_thread_destroy, the
 * other functions stay safe to call. */
void io_thread_stop(struct io_thread *thread);
void io_thread_destroy(struct io_thread *thread);

/* Hands over a socket from acceptor_accept. */
void io_thread_adopt(struct io_thread *thread, int fd);
/* Has it try its parked requests again. */
void io_thread_wake(struct io_thread *thread);
size_t io_thread_connections(const struct io_thread *thread);
const struct traffic *io_thread_traffic(const struct io_thread *thread);
/* When its loop last came round, by clock_ms. An idle one does so many times a second. */
uint64_t io_thread_ticked_ms(const struct io_thread *thread);
