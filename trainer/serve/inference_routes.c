#include "trainer/serve/inference_routes.h"

#include "common/base/json.h"
#include "trainer/serve/infer_request.h"

#include <inttypes.h>

#define SCORE_OUTPUT "score"

/* A model's version is its step. */
static json_t *version_of(const struct scoring_call *call)
{
    return json_sprintf("%" PRIu64, call->scorer->view->step);
}

static json_t *list_of(json_t *item)
{
    json_t *list = json_array();
    json_push(&list, item);
    return list;
}

/* A `width` of 0 makes one dimension. */
static json_t *describe_tensor(json_t *name, const char *datatype, json_int_t rows,
                               json_int_t width)
{
    json_t *shape = list_of(json_integer(rows));
    if (width != 0) {
        json_push(&shape, json_integer(width));
    }
    return JSON_MEMBERS({"name", name}, {"datatype", json_text(datatype)}, {"shape", shape});
}

/* With several labels, each has an output, named as in Parquet. */
static void name_output(const struct request_scorer *scorer, size_t head, struct buffer *name)
{
    buffer_clear(name);
    buffer_printf(name, SCORE_OUTPUT);
    if (scorer->width > 1) {
        buffer_printf(name, "_%s", scorer->view->setup->features->labels[head].name);
    }
}

static json_t *describe_output(const struct request_scorer *scorer, size_t head, json_int_t rows)
{
    struct buffer name = {0};
    name_output(scorer, head, &name);
    json_t *tensor = describe_tensor(json_bytes(buffer_bytes(&name)), "FP32", rows, 0);
    buffer_fini(&name);
    return tensor;
}

static enum status reply_with(const struct scoring_call *call, json_t *value)
{
    call->reply->type = JSON_TYPE;
    json_write(value, &call->reply->body);
    return STATUS_OK;
}

enum status inference_describe(const struct scoring_call *call, struct error *err)
{
    (void)err;
    const struct request_columns *columns = &call->scorer->columns;
    json_t *inputs = json_array();
    for (const struct request_column *column = columns->items;
         column < columns->items + columns->count; column++) {
        if (column->vector == NULL) {
            json_push(&inputs,
                      describe_tensor(json_text(column->name), column->is_number ? "FP32" : "BYTES",
                                      -1, column->is_list ? -1 : (json_int_t)column->part_count));
        }
    }
    json_t *outputs = json_array();
    for (size_t head = 0; head < call->scorer->width; head++) {
        json_push(&outputs, describe_output(call->scorer, head, -1));
    }
    return reply_with(call, JSON_MEMBERS({"name", json_text(call->model_name)},
                                         {"versions", list_of(version_of(call))},
                                         {"platform", json_text("sherd")}, {"inputs", inputs},
                                         {"outputs", outputs}));
}

enum status inference_say_ready(const struct scoring_call *call, struct error *err)
{
    (void)err;
    return reply_with(call,
                      JSON_MEMBERS({"name", json_text(call->model_name)}, {"ready", json_true()}));
}

enum status inference_list(const struct scoring_call *call, struct error *err)
{
    (void)err;
    return reply_with(
        call, list_of(JSON_MEMBERS({"name", json_text(call->model_name)},
                                   {"version", version_of(call)}, {"state", json_text("READY")})));
}

/* Which results go into the reply, and how. */
struct selection {
    size_t count;
    size_t heads[OUTPUTS_MAX];
    bool are_binary[OUTPUTS_MAX];
};

static enum status select_outputs(const struct request_scorer *scorer,
                                  const struct infer_request *request, struct selection *selection,
                                  struct error *err)
{
    selection->count = request->output_count > 0 ? request->output_count : scorer->width;
    for (size_t i = 0; i < selection->count; i++) {
        selection->heads[i] = i;
        selection->are_binary[i] = request->wants_binary;
    }
    struct buffer name = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < request->output_count; i++) {
        struct bytes wanted = buffer_bytes(&request->outputs[i].name);
        size_t head = 0;
        do {
            name_output(scorer, head, &name);
        } while (!bytes_equal(wanted, buffer_bytes(&name)) && ++head < scorer->width);
        if (head == scorer->width) {
            status = FAIL(err, STATUS_INVALID, "the model has no output '%.*s', but has '%.200s'",
                          QUOTED(wanted), buffer_text(&name));
        }
        selection->heads[i] = head;
        selection->are_binary[i] = request->outputs[i].is_binary;
    }
    buffer_fini(&name);
    return status;
}

/* Appends an object less its closing brace, so that more members can follow. */
static void open_object(json_t *object, struct buffer *out)
{
    json_write(object, out);
    out->size -= !out->failed;
}

static void write_output(const struct request_scorer *scorer, size_t head, bool is_binary,
                         struct buffer *out)
{
    open_object(describe_output(scorer, head, (json_int_t)scorer->rows), out);
    if (is_binary) {
        buffer_printf(out, ",\"parameters\":{\"binary_data_size\":%zu}}",
                      scorer->rows * sizeof(float));
        return;
    }
    buffer_printf(out, ",\"data\":[");
    for (size_t row = 0; row < scorer->rows; row++) {
        buffer_append(out, ",", row > 0);
        request_scorer_write(request_scorer_row(scorer, row)[head], out);
    }
    buffer_printf(out, "]}");
}

static json_t *describe_reply(const struct scoring_call *call, const struct infer_request *request)
{
    const struct request_scorer *scorer = call->scorer;
    /* The protocol wants a parameter to be a string, a number or a boolean. */
    json_t *parameters = JSON_MEMBERS({"step", json_count(scorer->view->step)});
    if (scorer->bad_rows > 0) {
        json_put(&parameters, "errors",
                 json_sprintf("[%.*s]", (int)scorer->errors.size, buffer_text(&scorer->errors)));
    }
    /* kserve's client wants an id in any case. */
    return JSON_MEMBERS({"model_name", json_text(call->model_name)},
                        {"model_version", version_of(call)},
                        {"id", json_bytes(buffer_bytes(&request->id))}, {"parameters", parameters});
}

static void write_reply(const struct scoring_call *call, const struct infer_request *request,
                        const struct selection *selection)
{
    const struct request_scorer *scorer = call->scorer;
    struct buffer *out = &call->reply->body;
    call->reply->type = JSON_TYPE;
    open_object(describe_reply(call, request), out);
    for (size_t i = 0; i < selection->count; i++) {
        buffer_printf(out, i == 0 ? ",\"outputs\":[" : ",");
        write_output(scorer, selection->heads[i], selection->are_binary[i], out);
    }
    buffer_printf(out, "]}");
    char json_size[24];
    snprintf(json_size, sizeof json_size, "%zu", out->size);
    for (size_t i = 0; i < selection->count; i++) {
        if (!selection->are_binary[i]) {
            continue;
        }
        call->reply->type = "application/octet-stream";
        http_set_header(call->reply, JSON_LENGTH_HEADER, json_size);
        for (size_t row = 0; row < scorer->rows; row++) {
            buffer_append(out, request_scorer_row(scorer, row) + selection->heads[i],
                          sizeof(float));
        }
    }
}

static enum status infer(const struct scoring_call *call, struct infer_request *request,
                         struct error *err)
{
    struct selection selection;
    TRY(infer_request_read(request, call, err));
    TRY(select_outputs(call->scorer, request, &selection, err));
    TRY(request_scorer_run(call->scorer, infer_request_rows(request), err));
    write_reply(call, request, &selection);
    return STATUS_OK;
}

enum status inference_infer(const struct scoring_call *call, struct error *err)
{
    struct infer_request request = {0};
    enum status status = infer(call, &request, err);
    infer_request_fini(&request);
    return status;
}
