/* ticker.h: a thread that calls a function at once, and then again after each pause. */
#pragma once

#include "common/base/thread.h"

/* The owner sets the first three, and zeroes the rest. */
struct ticker {
    void (*tick)(void *context);
    void *context;
    uint64_t pause_ms;
    struct thread thread;
    struct monitor monitor;
    bool stopping;
};

MUST_USE enum status ticker_start(struct ticker *ticker, const char *name, struct error *err);
/* Waits for a tick that has begun. Does nothing unless the thread runs. */
void ticker_stop(struct ticker *ticker);
