#include "trainer/cli/service_status.h"

#include "common/base/activity.h"
#include "common/base/clock.h"
#include "common/base/systemd.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    LOOK_MS = 100,
    TELL_MS = 1000,
    READY_WITHIN_MS = 5000,
    IDLE_AFTER_MS = 10000
};

/* Between the last two samples that had new rows, so that a slow step is not a rate of 0. */
struct rate {
    uint64_t rows, sampled_ms;
    double rows_per_s;
};

static void sample(struct rate *rate, const struct activity *now, uint64_t now_ms)
{
    if (now->phase == ACTIVITY_TRAINING) {
        if (now->rows == rate->rows || now_ms - rate->sampled_ms < TELL_MS) {
            return;
        }
        rate->rows_per_s =
            1e3 * (double)(now->rows - rate->rows) / (double)(now_ms - rate->sampled_ms);
    }
    rate->rows = now->rows;
    rate->sampled_ms = now_ms;
}

static void tell(const struct activity *now, const struct rate *rate, uint64_t now_ms)
{
    static const char *const phases[] = {
        [ACTIVITY_CHECKING] = "checking the job and its data",
        [ACTIVITY_JOINING] = "loading, or waiting for servers, ranks or files",
        [ACTIVITY_TRAINING] = "training",
        [ACTIVITY_SAVING] = "saving a checkpoint",
        [ACTIVITY_EVALUATING] = "evaluating",
    };
    char text[128];
    if (now->phase < ACTIVITY_TRAINING) {
        snprintf(text, sizeof text, "%s", phases[now->phase]);
    } else if (now_ms - rate->sampled_ms >= IDLE_AFTER_MS) {
        snprintf(text, sizeof text, "waiting for data or a peer: step %" PRIu64, now->step);
    } else if (now->phase != ACTIVITY_TRAINING || rate->rows_per_s == 0) {
        snprintf(text, sizeof text, "%s: step %" PRIu64, phases[now->phase], now->step);
    } else {
        snprintf(text, sizeof text, "%s: step %" PRIu64 ", %.0f rows/s", phases[now->phase],
                 now->step, rate->rows_per_s);
    }
    systemd_say_status(text);
}

static void *follow(void *argument)
{
    struct service_status *status = argument;
    uint64_t started_ms = clock_ms();
    uint64_t told_ms = started_ms;
    enum activity_phase told_phase = ACTIVITY_CHECKING;
    struct rate rate = {.sampled_ms = started_ms};
    for (bool is_last = false; !is_last;) {
        monitor_lock(&status->monitor);
        if (!status->stopping) {
            monitor_wait_ms(&status->monitor, LOOK_MS);
        }
        is_last = status->stopping;
        monitor_unlock(&status->monitor);

        struct activity now = activity_now();
        uint64_t now_ms = clock_ms();
        sample(&rate, &now, now_ms);
        if (now.phase != told_phase || now_ms - told_ms >= TELL_MS) {
            tell(&now, &rate, now_ms);
            told_phase = now.phase;
            told_ms = now_ms;
        }
        restarts_note_step(status->restarts, now.step);
        if (now.phase >= ACTIVITY_TRAINING || now_ms - started_ms >= READY_WITHIN_MS) {
            systemd_say_ready();
        }
    }
    return NULL;
}

enum status service_status_start(struct service_status *status, struct restarts *restarts,
                                 struct error *err)
{
    *status = (struct service_status){.restarts = restarts};
    monitor_init(&status->monitor);
    return thread_start(&status->thread, "sherd-status", follow, status, err);
}

void service_status_stop(struct service_status *status)
{
    monitor_lock(&status->monitor);
    status->stopping = true;
    monitor_notify(&status->monitor);
    monitor_unlock(&status->monitor);
    thread_join(&status->thread);
    monitor_fini(&status->monitor);
}
