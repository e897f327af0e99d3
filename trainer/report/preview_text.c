#include "trainer/report/preview_text.h"

#include "common/base/json.h"
#include "common/base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    VALUES_SHOWN = 8 /* Of one field, in text. */
};

/* By field, and then in the order read. */
static int compare_values(const void *left, const void *right)
{
    const struct preview_value *a = *(const struct preview_value *const *)left;
    const struct preview_value *b = *(const struct preview_value *const *)right;
    if (a->field != b->field) {
        return a->field < b->field ? -1 : 1;
    }
    return (a > b) - (a < b);
}

static void print_field(const struct preview_value *const *values, size_t count, const char *name)
{
    printf(" %s=", name);
    for (size_t i = 0; i < MIN_OF(count, VALUES_SHOWN); i++) {
        const struct preview_value *at = values[i];
        char text[64];
        TEXT_COPY(text, at->text);
        text_make_printable(text);
        printf("%s'%s'", i == 0 ? "" : ",", text);
        if (at->value != 1) {
            printf(":%g", (double)at->value);
        }
    }
    if (count > VALUES_SHOWN) {
        printf(",(%zu more)", count - VALUES_SHOWN);
    }
}

static enum status print_fields(const struct preview_row *row, const struct features *features,
                                struct error *err)
{
    size_t count = row->value_count;
    const struct preview_value **values = calloc(count + 1, sizeof(struct preview_value *));
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = &row->values[i];
    }
    qsort((void *)values, count, sizeof(struct preview_value *), compare_values);
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t field = values[first]->field;
        while (end < count && values[end]->field == field) {
            end++;
        }
        print_field(values + first, end - first, features->fields[field].name);
    }
    free((void *)values);
    return STATUS_OK;
}

static enum status print_row(const struct preview_row *row, const struct features *features,
                             struct error *err)
{
    printf("%s:%" PRIu64 ":", row->path, row->line);
    for (size_t i = 0; i < features->label_count; i++) {
        printf("%s %s", i == 0 ? "" : ",",
               features->label_count == 1 ? "label" : features->labels[i].name);
        printf(isnan(row->labels[i]) ? " missing" : " %g", (double)row->labels[i]);
    }
    if (row->weight != 1) {
        printf(", weight %g", (double)row->weight);
    }
    printf("%s", features->dense_count > 0 ? "\n  dense: " : "");
    for (size_t i = 0; i < features->dense_count; i++) {
        printf(" %s=%g", features->dense_names[i], (double)row->dense[i]);
    }
    printf("%s", features->field_count > 0 ? "\n  sparse:" : "");
    TRY(print_fields(row, features, err));
    printf("\n");
    return STATUS_OK;
}

static void print_row_event(const struct preview_row *row, const struct features *features)
{
    json_t *dense = json_object();
    for (size_t i = 0; i < features->dense_count; i++) {
        json_put(&dense, features->dense_names[i], json_number(row->dense[i]));
    }
    json_t *sparse = json_array();
    for (const struct preview_value *at = row->values; at < row->values + row->value_count; at++) {
        json_push(&sparse,
                  JSON_MEMBERS({"field", json_text(features->fields[at->field].name)},
                               {"text", json_text(at->text)}, {"value", json_number(at->value)}));
    }
    json_t *event = JSON_MEMBERS({"event", json_text("row")}, {"line", json_count(row->line)});
    if (features->label_count == 1) {
        json_put(&event, "label", json_number(row->labels[0]));
    } else if (features->label_count > 1) {
        json_t *labels = json_object();
        for (size_t i = 0; i < features->label_count; i++) {
            json_put(&labels, features->labels[i].name, json_number(row->labels[i]));
        }
        json_put(&event, "labels", labels);
    }
    json_merge(&event, JSON_MEMBERS({"weight", json_number(row->weight)}, {"dense", dense},
                                    {"sparse", sparse}));
    json_print(event);
}

enum status report_preview_row(bool json, const struct preview_row *row,
                               const struct features *features, struct error *err)
{
    if (json) {
        print_row_event(row, features);
        return STATUS_OK;
    }
    return print_row(row, features, err);
}
