#include "common/base/ticker.h"

static void *run(void *argument)
{
    struct ticker *ticker = argument;
    for (bool stopping = false; !stopping;) {
        ticker->tick(ticker->context);
        monitor_lock(&ticker->monitor);
        if (!ticker->stopping) {
            monitor_wait_ms(&ticker->monitor, ticker->pause_ms);
        }
        stopping = ticker->stopping;
        monitor_unlock(&ticker->monitor);
    }
    return NULL;
}

enum status ticker_start(struct ticker *ticker, const char *name, struct error *err)
{
    monitor_init(&ticker->monitor);
    return thread_start(&ticker->thread, name, run, ticker, err);
}

void ticker_stop(struct ticker *ticker)
{
    if (ticker->thread.running) {
        monitor_lock(&ticker->monitor);
        ticker->stopping = true;
        monitor_notify(&ticker->monitor);
        monitor_unlock(&ticker->monitor);
        thread_join(&ticker->thread);
        monitor_fini(&ticker->monitor);
    }
}
