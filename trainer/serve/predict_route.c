/* The body is read once, and its rows are scored as they are found. */
#include "trainer/serve/predict_route.h"

#include "common/base/decimal.h"
#include "common/base/json.h"

#include <math.h>

#define EXAMPLE "send {\"rows\": [{\"COLUMN\": VALUE, ...}, ...]}"

struct reading {
    const struct scoring_call *call;
    struct json_cursor body;
    size_t rows;
};

static enum status scan_row(struct reading *reading, struct json_entry *row, struct error *err)
{
    struct request_columns *columns = &reading->call->scorer->columns;
    TRY(json_next_item(&reading->body, reading->rows, ']', err));
    TRY(scoring_call_check_rows(reading->call, ++reading->rows, err));
    request_columns_start_row(columns);
    return json_scan_value(&reading->body, request_columns_take, columns, row, err);
}

static enum status next_row(void *context, const struct layout **layout, struct bytes *record,
                            struct error *err)
{
    struct reading *reading = context;
    struct request_columns *columns = &reading->call->scorer->columns;
    struct json_entry row;
    enum status status = scan_row(reading, &row, err);
    if (status != STATUS_OK) {
        /* After broken JSON, nobody knows where the next row starts. */
        return status == STATUS_INVALID ? STATUS_PROTOCOL : status;
    }
    if (row.shape != SHAPE_OBJECT && !columns->are_lines) {
        return FAIL(err, STATUS_INVALID, "a row must be an object, such as {\"%.200s\": ...}",
                    columns->items[0].name);
    }
    if (row.shape != SHAPE_OBJECT) {
        request_columns_set(columns, 0, row);
    }
    return request_columns_end_row(columns, layout, record, err);
}

static enum status read_member(struct reading *reading, bool *has_rows, struct error *err)
{
    struct json_cursor *body = &reading->body;
    struct json_entry entry;
    TRY(json_scan_value(body, NULL, NULL, &entry, err));
    if (!json_take(body, ':')) {
        return json_fail_expected(body, "':'", err);
    }
    if (!bytes_equal(entry.value, text_bytes("rows"))) {
        return json_scan_value(body, NULL, NULL, &entry, err);
    }
    if (*has_rows || !json_take(body, '[')) {
        return FAIL(err, STATUS_INVALID, "\"rows\" must be one array; " EXAMPLE);
    }
    *has_rows = true;
    return request_scorer_run(reading->call->scorer, (struct row_source){reading, next_row}, err);
}

static enum status read_body(const struct scoring_call *call, struct error *err)
{
    struct reading reading = {.call = call, .body = json_cursor_of(call->request->body)};
    if (!json_take(&reading.body, '{')) {
        return FAIL(err, STATUS_INVALID, "the body is not a JSON object; " EXAMPLE);
    }
    bool has_rows = false;
    enum status status;
    for (size_t i = 0; (status = json_next_item(&reading.body, i, '}', err)) == STATUS_OK; i++) {
        TRY(read_member(&reading, &has_rows, err));
    }
    if (status != STATUS_END) {
        return status;
    }
    TRY(json_expect_end(&reading.body, err));
    return has_rows ? STATUS_OK : FAIL(err, STATUS_INVALID, "the body has no \"rows\"; " EXAMPLE);
}

static void put(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text));
}

/* Appends each label's name as a JSON string, with a NUL after it. */
static void quote_labels(const struct features *features, struct buffer *names)
{
    for (size_t i = 0; features->label_count > 1 && i < features->label_count; i++) {
        json_write(json_text(features->labels[i].name), names);
        buffer_append(names, "", 1);
    }
}

static void write_row(const struct request_scorer *scorer, size_t row, const char *names,
                      struct buffer *out)
{
    const float *values = request_scorer_row(scorer, row);
    bool is_vector = scorer->core.layer != NULL;
    if ((!is_vector && scorer->width == 1) || isnan(values[0])) {
        request_scorer_write(values[0], out);
        return;
    }
    put(out, is_vector ? "[" : "{");
    for (size_t i = 0; i < scorer->width; i++) {
        buffer_append(out, ",", i > 0);
        if (!is_vector) {
            put(out, names);
            put(out, ":");
            names += strlen(names) + 1;
        }
        request_scorer_write(values[i], out);
    }
    put(out, is_vector ? "]" : "}");
}

static void write_reply(const struct request_scorer *scorer, struct buffer *out)
{
    struct buffer names = {0};
    quote_labels(scorer->view->setup->features, &names);
    out->failed |= names.failed;
    put(out, scorer->core.layer != NULL ? "{\"vectors\":[" : "{\"scores\":[");
    for (size_t row = 0; row < scorer->rows && !out->failed; row++) {
        buffer_append(out, ",", row > 0);
        write_row(scorer, row, buffer_text(&names), out);
    }
    buffer_fini(&names);
    put(out, "],\"step\":");
    char step[DECIMAL_BYTES_MAX];
    buffer_append(out, step, (size_t)(decimal_of_integer(step, scorer->view->step) - step));
    if (scorer->bad_rows > 0) {
        put(out, ",\"errors\":[");
        buffer_append(out, scorer->errors.data, scorer->errors.size);
        put(out, "]");
    }
    put(out, "}\n");
}

enum status predict_route_answer(const struct scoring_call *call, struct error *err)
{
    TRY(read_body(call, err));
    call->reply->type = JSON_TYPE;
    write_reply(call->scorer, &call->reply->body);
    return STATUS_OK;
}
