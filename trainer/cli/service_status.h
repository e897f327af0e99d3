/* service_status.h: a thread that follows the trainer's activity. It tells the service manager the
 * phase, step and rate, and that the trainer is ready: once it trains, or after a few seconds, so
 * that neither a slow data check nor an absent server holds up a boot. The main thread only. */
#pragma once

#include "trainer/cli/restarts.h"

/* Once. `restarts` is told of each step, and is the thread's until the stop. */
MUST_USE enum status service_status_start(struct restarts *restarts, struct error *err);
/* Does nothing unless it runs. */
void service_status_stop(void);
