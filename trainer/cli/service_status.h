/* service_status.h: a thread that follows the trainer's activity. It tells the service manager the
 * phase, step and rate, and that the trainer is ready: once it trains, or after a few seconds, so
 * that neither a slow data check nor an absent server holds up a boot. The main thread only. */
#pragma once

#include "common/base/thread.h"
#include "trainer/cli/restarts.h"

struct service_status {
    struct thread thread;
    struct monitor monitor;
    struct restarts *restarts;
    bool stopping;
};

/* `restarts` is told of each step, and is the thread's until the stop. Stop it afterwards, whatever
 * the result. */
MUST_USE enum status service_status_start(struct service_status *status, struct restarts *restarts,
                                          struct error *err);
void service_status_stop(struct service_status *status);
