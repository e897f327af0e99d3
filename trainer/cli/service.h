/* service.h: training under a service manager. Without one, it does nothing. The main thread only.
 *
 * The units in conf/systemd set SHERD_SERVICE, which asks for two things that would mislead any
 * other supervisor: an exit status of its own for a clean stop, and the limit of restarts.h. */
#pragma once

#include "trainer/job/job.h"

enum {
    SERVICE_EXIT_STOPPED = 75 /* The units' SuccessExitStatus=. */
};

/* Checks what must come before readiness and takes no time, and then starts the threads that speak
 * to the manager. `starts_servers`: the job's checkpoints are on this machine in any case. */
MUST_USE enum status service_start(const struct job *job, bool starts_servers, struct error *err);
/* For a process that is about to fork. */
void service_stop_threads(void);
/* Call it after any command. Returns the exit status, and may add a remedy to `err`. */
int service_finish(enum status status, struct error *err);
