#include "trainer/report/results.h"

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

#include <math.h>
#include <stdio.h>

static void add_measures(struct json *event, const struct evaluation *evaluation)
{
    json_integer(event, "rows", evaluation->rows);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (evaluation->has[measure]) {
            json_number(event, measure_name(measure), evaluation->values[measure]);
        }
    }
    json_integer(event, "step", evaluation->step);
}

static void finish_done_event(struct json *event, const struct summary *summary)
{
    json_integer(event, "table_rows", summary->table_rows);
    if (summary->evaluation.is_set) {
        json_open(event, "eval", '{');
        add_measures(event, &summary->evaluation);
        json_close(event, '}');
    }
    json_print(event);
}

static void describe(const struct evaluation *evaluation, struct buffer *text)
{
    static const char *const titles[MEASURE_COUNT] = {"AUC", "logloss", "RMSE", "calibration",
                                                      "group AUC"};
    buffer_printf(text, "%" PRIu64 " rows", evaluation->rows);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (evaluation->has[measure] && isnan(evaluation->values[measure])) {
            buffer_printf(text, ", %s undefined", titles[measure]);
        } else if (evaluation->has[measure]) {
            buffer_printf(text, ", %s %.4f", titles[measure], evaluation->values[measure]);
        }
    }
}

static void print_evaluation(const struct summary *summary)
{
    struct buffer text = {0};
    describe(&summary->evaluation, &text);
    if (summary->evaluation.step != summary->steps) {
        buffer_printf(&text, " (the best, at step %" PRIu64 ")", summary->evaluation.step);
    }
    printf("eval: %s\n", buffer_text(&text));
    buffer_fini(&text);
}

void report_training(bool json, const struct summary *summary)
{
    double rate = summary->seconds > 0 ? round((double)summary->rows / summary->seconds) : 0;
    if (json) {
        struct json event = {0};
        json_text(&event, "event", "done");
        json_integer(&event, "rows", summary->rows);
        json_integer(&event, "steps", summary->steps);
        json_number(&event, "seconds", summary->seconds);
        json_integer(&event, "rows_per_s", (uint64_t)rate);
        json_number(&event, "loss", summary->loss);
        finish_done_event(&event, summary);
        return;
    }
    if (summary->rows > 0) {
        printf("trained %" PRIu64 " rows in %.2f s (%.0f rows/s), loss %.4f\n", summary->rows,
               summary->seconds, rate, summary->loss);
    }
    printf("model: %" PRIu64 " steps, %" PRIu64 " table rows\n", summary->steps,
           summary->table_rows);
    if (summary->evaluation.is_set) {
        print_evaluation(summary);
    }
}

void report_evaluation(bool json, const struct summary *summary)
{
    if (json) {
        struct json event = {0};
        json_text(&event, "event", "done");
        json_integer(&event, "checkpoint", summary->steps);
        finish_done_event(&event, summary);
    } else {
        print_evaluation(summary);
    }
}

void report_checkpoint(bool json, const char *dir, const struct saved *saved, double seconds)
{
    log_info("saved %s/step-%" PRIu64 " (%s in %.2f s)", dir, saved->step,
             text_size(saved->bytes).text, seconds);
    if (json) {
        struct json event = {0};
        json_text(&event, "event", "checkpoint");
        json_integer(&event, "step", saved->step);
        json_number(&event, "seconds", seconds);
        json_integer(&event, "bytes", saved->bytes);
        json_print(&event);
    }
}

void report_evaluation_event(bool json, const struct evaluation *evaluation)
{
    struct buffer text = {0};
    describe(evaluation, &text);
    log_info("step %" PRIu64 ", eval: %s", evaluation->step, buffer_text(&text));
    buffer_fini(&text);
    if (json) {
        struct json event = {0};
        json_text(&event, "event", "eval");
        add_measures(&event, evaluation);
        json_print(&event);
    }
}

void report_error(bool json, enum status status, const struct error *cause)
{
    log_error("%s", cause->message);
    if (json) {
        struct json event = {0};
        json_text(&event, "event", "error");
        json_integer(&event, "status", (uint64_t)status_exit_code(status));
        json_text(&event, "message", cause->message);
        json_print(&event);
    }
}
