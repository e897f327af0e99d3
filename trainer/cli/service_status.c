#include "trainer/cli/service_status.h"

#include "common/base/activity.h"
#include "common/base/clock.h"
#include "common/base/systemd.h"
#include "common/base/ticker.h"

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

static struct {
    struct ticker ticker;
    uint64_t started_ms, told_ms;
    enum activity_phase told_phase;
    struct rate rate;
} follower;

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

static void follow(void *restarts)
{
    struct activity now = activity_now();
    uint64_t now_ms = clock_ms();
    sample(&follower.rate, &now, now_ms);
    if (now.phase != follower.told_phase || now_ms - follower.told_ms >= TELL_MS) {
        tell(&now, &follower.rate, now_ms);
        follower.told_phase = now.phase;
        follower.told_ms = now_ms;
    }
    restarts_note_step(restarts, now.step);
    if (now.phase >= ACTIVITY_TRAINING || now_ms - follower.started_ms >= READY_WITHIN_MS) {
        systemd_say_ready();
    }
}

enum status service_status_start(struct restarts *restarts, struct error *err)
{
    follower.started_ms = follower.told_ms = follower.rate.sampled_ms = clock_ms();
    follower.ticker = (struct ticker){follow, restarts, .pause_ms = LOOK_MS};
    return ticker_start(&follower.ticker, "sherd-status", err);
}

void service_status_stop(void)
{
    if (follower.ticker.thread.running) {
        ticker_stop(&follower.ticker);
        follow(follower.ticker.context); /* The last steps count as progress too. */
    }
}
