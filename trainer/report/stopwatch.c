#include "trainer/report/stopwatch.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "trainer/graph/graph_text.h"
#include "trainer/run/workers/device_worker.h"

void stopwatch_start(struct stopwatch *stopwatch, bool is_on)
{
    *stopwatch = (struct stopwatch){.is_on = is_on, .lap_s = clock_seconds()};
}

void stopwatch_lap(struct stopwatch *stopwatch, enum stage stage)
{
    if (stopwatch->is_on) {
        double now_s = clock_seconds();
        stopwatch->seconds[stage] += now_s - stopwatch->lap_s;
        stopwatch->lap_s = now_s;
    }
}

static void report_stages(const struct worker_pool *pool, struct buffer *out)
{
    static const char *const names[STAGE_COUNT] = {"read", "fetch", "compute", "reduce", "update"};
    double seconds[STAGE_COUNT] = {0};
    double total = 0;
    double busy = 0;
    for (size_t i = 0; i < pool->threads; i++) {
        for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
            seconds[stage] += pool->workers[i].stopwatch.seconds[stage];
            total += pool->workers[i].stopwatch.seconds[stage];
        }
        busy += report_busy_seconds(pool->program, i);
    }
    double percent = total > 0 ? 100 / total : 0;
    buffer_printf(out, "%-22s %12s %6s\n", "stage", "ms", "share");
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        buffer_printf(out, "%-22s %12.3f %5.1f%%\n", names[stage], 1000 * seconds[stage],
                      percent * seconds[stage]);
    }
    buffer_printf(out, "devices busy in ops: %.1f%%\n", percent * busy);
    buffer_printf(out, "collectives a step: %zu\n", pool->workers[0].stopwatch.collectives);
}

void stopwatch_log(const struct worker_pool *pool)
{
    struct buffer text = {0};
    buffer_printf(&text, "time summed over %zu workers:\n", pool->threads);
    report_times(pool->program, &text);
    report_stages(pool, &text);
    const char *end;
    for (const char *line = buffer_text(&text); (end = strchr(line, '\n')) != NULL;
         line = end + 1) {
        log_info("%.*s", (int)(end - line), line);
    }
    buffer_fini(&text);
}
