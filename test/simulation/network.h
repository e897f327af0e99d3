/* network.h: pservers and the way to them, with no sockets. network.c is linked in place of
 * common/client/channel.c, and hands each request to the real handlers after a seeded delay. A
 * server's address is "simulated:N". */
#pragma once

#include "server/jobs.h"
#include "test/simulation/scheduler.h"

enum {
    SIMULATED_SERVERS_MAX = 5
};

enum server_fault {
    SERVER_TERMINATED, /* It asks its jobs to save, and waits for them without a limit. */
    SERVER_KILLED,
    SERVER_CUT_OFF /* Its connections break. */
};

/* Runs server `index` in the calling thread, until a fault has ended it. */
void network_serve(size_t index, const char *root);
/* Does nothing to a server that is down. */
void network_inflict(size_t index, enum server_fault fault);
bool network_is_stopping(size_t index);
/* For so long, nothing passes between the server and `process`, or anybody if that is NULL. */
void network_stall(size_t index, const struct process *process, uint64_t duration_ms);
bool network_is_stalled(size_t index);
/* NULL while it is down. */
struct jobs *network_jobs(size_t index);
/* Has `watch` called just before a server takes in each request. */
void network_watch(void (*watch)(void *context, const struct message *request), void *context);
