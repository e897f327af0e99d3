/* watchdog.h: tells the service manager that the trainer is alive, for as long as it is.
 *
 * The main thread wakes many times a second, also while it waits for a peer. It sleeps for longer
 * only while some thread computes, or reads or writes a file. So the trainer is stuck if the main
 * thread has not run since the last look, and every thread waits for a lock or for the network.
 * The main thread only. */
#pragma once

#include "common/base/ticker.h"

#include <time.h>

struct watchdog {
    struct ticker ticker;
    clockid_t main_clock;
    struct timespec main_time; /* At the last look. */
};

/* Starts nothing unless the manager has asked for it. */
MUST_USE enum status watchdog_start(struct watchdog *watchdog, struct error *err);
void watchdog_stop(struct watchdog *watchdog);
