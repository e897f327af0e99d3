#include "trainer/report/measure_text.h"

#include "common/base/text.h"

#include <math.h>
#include <stdio.h>

static json_t *head_json(const struct head_measures *head)
{
    json_t *object = JSON_MEMBERS({"rows", json_count(head->rows)});
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (head->has[measure]) {
            json_put(&object, measure_name(measure), json_number(head->values[measure]));
        }
    }
    return object;
}

json_t *measures_json(uint64_t rows, const struct head_measures *heads, size_t count)
{
    if (count == 1) {
        return head_json(heads);
    }
    json_t *labels = json_object();
    for (size_t i = 0; i < count; i++) {
        json_put(&labels, heads[i].label, head_json(&heads[i]));
    }
    return JSON_MEMBERS({"rows", json_count(rows)}, {"labels", labels});
}

/* A user's text must not break the line, nor steer the terminal. */
static void append_name(struct bytes name, struct buffer *text)
{
    char shown[200];
    snprintf(shown, sizeof shown, "%.*s", (int)MIN_OF(name.size, sizeof shown),
             (const char *)name.data);
    text_make_printable(shown);
    buffer_printf(text, "%s", shown);
}

void measures_describe(uint64_t rows, const struct head_measures *heads, size_t count,
                       const char *separator, struct buffer *text)
{
    buffer_printf(text, "%" PRIu64 " rows", rows);
    for (const struct head_measures *head = heads; head < heads + count; head++) {
        if (count > 1) {
            buffer_printf(text, "%s", separator);
            append_name(text_bytes(head->label), text);
            buffer_printf(text, ": %" PRIu64 " rows", head->rows);
        }
        for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
            if (head->has[measure] && isnan(head->values[measure])) {
                buffer_printf(text, ", %s undefined", measure_title(measure));
            } else if (head->has[measure]) {
                buffer_printf(text, ", %s %.4f", measure_title(measure), head->values[measure]);
            }
        }
    }
}

json_t *breakdown_json(const struct breakdown *breakdown)
{
    json_t *segments = json_array();
    for (size_t i = 0; i < breakdown->count; i++) {
        const struct segment *segment = &breakdown->segments[i];
        json_t *object = JSON_MEMBERS(
            {"value", segment->value.size == 0 ? json_null() : json_bytes(segment->value)});
        json_merge(&object,
                   measures_json(segment->tally.rows, segment->heads, segment->tally.head_count));
        json_push(&segments, object);
    }
    return JSON_MEMBERS({"column", json_text(breakdown->column)}, {"values", segments});
}

void breakdown_describe(const struct breakdown *breakdown, struct buffer *text)
{
    for (size_t i = 0; i < breakdown->count; i++) {
        const struct segment *segment = &breakdown->segments[i];
        append_name(text_bytes(breakdown->column), text);
        buffer_printf(text, "%s", segment->value.size == 0 ? " missing" : "=");
        append_name(segment->value, text);
        buffer_printf(text, ": ");
        measures_describe(segment->tally.rows, segment->heads, segment->tally.head_count, "\n  ",
                          text);
        buffer_printf(text, "\n");
    }
}

static const struct {
    enum measure measure;
    const char *key;
} changes[] = {
    {MEASURE_AUC, "auc_fall"}, {MEASURE_LOGLOSS, "logloss_rise"}, {MEASURE_RMSE, "rmse_rise"}};

static json_t *changes_json(const struct head_measures *before, const struct head_measures *after)
{
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        enum measure measure = changes[i].measure;
        if (before->has[measure]) {
            json_put(&object, changes[i].key,
                     json_number(measure_decline(measure, before->values[measure],
                                                 after->values[measure])));
        }
    }
    return object;
}

json_t *importance_json(const struct importance *importance)
{
    json_t *inputs = json_array();
    for (size_t i = 0; i < importance->count; i++) {
        const struct input_importance *input = &importance->inputs[i];
        json_t *object = JSON_MEMBERS({"name", json_text(input->name)});
        if (importance->head_count == 1) {
            json_merge(&object, changes_json(importance->baseline, input->heads));
        } else {
            json_t *labels = json_object();
            for (size_t head = 0; head < importance->head_count; head++) {
                json_put(&labels, input->heads[head].label,
                         changes_json(&importance->baseline[head], &input->heads[head]));
            }
            json_put(&object, "labels", labels);
        }
        json_push(&inputs, object);
    }
    return JSON_MEMBERS({"rows", json_count(importance->rows)}, {"inputs", inputs});
}

static void describe_changes(const struct head_measures *before, const struct head_measures *after,
                             struct buffer *text)
{
    const char *comma = "";
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        enum measure measure = changes[i].measure;
        double change = after->values[measure] - before->values[measure];
        if (before->has[measure]) {
            buffer_printf(text, "%s %s", comma, measure_title(measure));
            buffer_printf(text, isnan(change) ? " undefined" : " %+.4f", change);
            comma = ",";
        }
    }
}

void importance_describe(const struct importance *importance, struct buffer *text)
{
    buffer_printf(text, "importance: the change on %" PRIu64 " rows when an input is permuted\n",
                  importance->rows);
    for (size_t i = 0; i < importance->count; i++) {
        const struct input_importance *input = &importance->inputs[i];
        buffer_printf(text, "  ");
        append_name(text_bytes(input->name), text);
        buffer_printf(text, ":");
        for (size_t head = 0; head < importance->head_count; head++) {
            if (importance->head_count > 1) {
                buffer_printf(text, "%s", head == 0 ? " " : "; ");
                append_name(text_bytes(input->heads[head].label), text);
            }
            describe_changes(&importance->baseline[head], &input->heads[head], text);
        }
        buffer_printf(text, "\n");
    }
}
