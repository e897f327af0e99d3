/* shutdown.h: what a server does between SIGTERM and its end: it goes on serving until each job has
 * a checkpoint of all its work, and is held there. The main thread only. */
#pragma once

#include "server/handlers.h"

/* Starts as {0}. */
struct shutdown {
    uint64_t begun_ms, extended_ms;
};

/* Catches SIGTERM and SIGINT. If a SIGINT follows either, the process ends within a second, with
 * status 0, whatever it is stuck in. */
void shutdown_catch_signals(void);
/* Call it often. Returns whether the server is to stop now. `outcome` is then a failure if a job
 * that could have been saved was not. */
bool shutdown_tick(struct shutdown *shutdown, const struct service *service, enum status *outcome,
                   struct error *err);
