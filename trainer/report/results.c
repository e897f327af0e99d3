#include "trainer/report/results.h"

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_save.h"
#include "trainer/report/measure_text.h"
#include "trainer/report/skew_text.h"

#include <math.h>
#include <stdio.h>

static json_t *measures_of(const struct evaluation *evaluation)
{
    json_t *measures = measures_json(evaluation->rows, evaluation->heads, evaluation->head_count);
    json_put(&measures, "step", json_count(evaluation->step));
    return measures;
}

static json_t *finish_done_event(json_t *event, const struct summary *summary)
{
    json_put(&event, "table_rows", json_count(summary->table_rows));
    if (summary->evaluation.is_set) {
        json_put(&event, "eval", measures_of(&summary->evaluation));
        json_put(&event, "unseen", report_unseen_json(&summary->evaluation.skew));
    }
    return event;
}

static void describe(const struct evaluation *evaluation, const char *separator,
                     struct buffer *text)
{
    measures_describe(evaluation->rows, evaluation->heads, evaluation->head_count, separator, text);
}

static void print_evaluation(const struct summary *summary)
{
    struct buffer text = {0};
    describe(&summary->evaluation, "\n  ", &text);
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
        json_t *event = JSON_MEMBERS(
            {"event", json_text("done")}, {"rows", json_count(summary->rows)},
            {"steps", json_count(summary->steps)}, {"seconds", json_number(summary->seconds)},
            {"rows_per_s", json_count((uint64_t)rate)}, {"loss", json_number(summary->loss)});
        json_print(finish_done_event(event, summary));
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

void report_evaluation(bool json, const struct summary *summary, const struct breakdown *breakdown,
                       const struct importance *importance)
{
    if (json) {
        json_t *event = finish_done_event(
            JSON_MEMBERS({"event", json_text("done")}, {"checkpoint", json_count(summary->steps)}),
            summary);
        if (breakdown != NULL) {
            json_put(&event, "by", breakdown_json(breakdown));
        }
        if (importance != NULL) {
            json_put(&event, "importance", importance_json(importance));
        }
        json_print(event);
        return;
    }
    print_evaluation(summary);
    struct buffer text = {0};
    if (breakdown != NULL) {
        breakdown_describe(breakdown, &text);
    }
    if (importance != NULL) {
        importance_describe(importance, &text);
    }
    fputs(buffer_text(&text), stdout);
    buffer_fini(&text);
}

void report_checkpoint(bool json, const char *dir, const struct saved *saved, double seconds)
{
    log_info("saved %s/step-%" PRIu64 " (%s in %.2f s)", dir, saved->step,
             text_size(saved->bytes).text, seconds);
    if (json) {
        json_print(
            JSON_MEMBERS({"event", json_text("checkpoint")}, {"step", json_count(saved->step)},
                         {"seconds", json_number(seconds)}, {"bytes", json_count(saved->bytes)}));
    }
}

void report_evaluation_event(bool json, const struct evaluation *evaluation)
{
    struct buffer text = {0};
    describe(evaluation, "; ", &text);
    log_info("step %" PRIu64 ", eval: %s", evaluation->step, buffer_text(&text));
    buffer_fini(&text);
    if (json) {
        json_t *event = JSON_MEMBERS({"event", json_text("eval")});
        json_merge(&event, measures_of(evaluation));
        json_put(&event, "unseen", report_unseen_json(&evaluation->skew));
        json_print(event);
    }
}

void report_error(bool json, enum status status, const struct error *cause)
{
    log_error("%s", cause->message);
    if (json) {
        json_print(JSON_MEMBERS({"event", json_text("error")},
                                {"status", json_count((uint64_t)status_exit_code(status))},
                                {"message", json_text(cause->message)}));
    }
}
