#include "trainer/report/stopwatch.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "trainer/graph/graph_text.h"

#include <string.h>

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

void stopwatch_add(struct stopwatch *sum, const struct stopwatch *part)
{
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        sum->seconds[stage] += part->seconds[stage];
    }
    sum->collectives = MAX_OF(sum->collectives, part->collectives);
}

static void report_stages(const struct stopwatch *sum, double busy, double serial,
                          struct buffer *out)
{
    static const char *const names[STAGE_COUNT] = {"read", "fetch", "compute", "reduce", "update"};
    const double *seconds = sum->seconds;
    double total = 0;
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        total += seconds[stage];
    }
    double percent = total > 0 ? 100 / total : 0;
    buffer_printf(out, "%-22s %12s %6s\n", "stage", "ms", "share");
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        buffer_printf(out, "%-22s %12.3f %5.1f%%\n", names[stage], 1000 * seconds[stage],
                      percent * seconds[stage]);
    }
    buffer_printf(out, "devices busy in ops: %.1f%%\n", percent * busy);
    buffer_printf(out, "only one thread can work: %.2f%% of the time\n", percent * serial);
    buffer_printf(out, "collectives a step: %zu\n", sum->collectives);
}

void stopwatch_log(const struct stopwatch *sum, const struct compiled_program *program,
                   size_t workers, double serial_seconds)
{
    struct buffer text = {0};
    double busy = 0;
    size_t places = program_places(program);
    for (size_t i = 0; i < places; i++) {
        busy += report_busy_seconds(program, i) * (double)workers / (double)places;
    }
    buffer_printf(&text, "time summed over %zu workers:\n", workers);
    report_times(program, &text);
    report_stages(sum, busy, serial_seconds * (double)workers, &text);
    const char *end;
    for (const char *line = buffer_text(&text); (end = strchr(line, '\n')) != NULL;
         line = end + 1) {
        log_info("%.*s", (int)(end - line), line);
    }
    buffer_fini(&text);
}
