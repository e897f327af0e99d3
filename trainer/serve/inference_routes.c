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

/* A tensor of the reply: one of a row's scores, or all of its vector. */
struct output {
    struct request_scorer *scorer;
    size_t first, count;
    bool is_binary;
};

/* With several labels, each has an output, named as in Parquet. */
static void name_output(const struct output *output, struct buffer *name)
{
    const struct request_scorer *scorer = output->scorer;
    buffer_clear(name);
    buffer_printf(name, "%s", scorer->core.layer != NULL ? scorer->core.layer : SCORE_OUTPUT);
    if (scorer->core.layer == NULL && scorer->width > 1) {
        buffer_printf(name, "_%s", scorer->view->setup->features->labels[output->first].name);
    }
}

static json_t *describe_output(const struct output *output, json_int_t rows)
{
    struct buffer name = {0};
    name_output(output, &name);
    json_int_t width = output->scorer->core.layer != NULL ? (json_int_t)output->count : 0;
    json_t *tensor = describe_tensor(json_bytes(buffer_bytes(&name)), "FP32", rows, width);
    buffer_fini(&name);
    return tensor;
}

static enum status find_layer(const struct scoring_call *call, const char *layer,
                              struct output *output, struct error *err)
{
    *output = (struct output){0};
    TRY(request_scorer_of(call->scorer->view, call->scorer->metrics, layer, &output->scorer, err));
    output->count = output->scorer->width;
    return STATUS_OK;
}

static enum status reply_with(const struct scoring_call *call, json_t *value)
{
    call->reply->type = JSON_TYPE;
    json_write(value, &call->reply->body);
    return STATUS_OK;
}

enum status inference_describe(const struct scoring_call *call, struct error *err)
{
    static const char *const tower_names[] = {"query", "item"};
    struct output towers[COUNT_OF(tower_names)];
    bool has_towers = call->scorer->view->setup->features->item_field != NULL;
    for (size_t i = 0; has_towers && i < COUNT_OF(towers); i++) {
        TRY(find_layer(call, tower_names[i], &towers[i], err));
    }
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
        json_push(&outputs, describe_output(&(struct output){call->scorer, head, 1, false}, -1));
    }
    for (size_t i = 0; has_towers && i < COUNT_OF(towers); i++) {
        json_push(&outputs, describe_output(&towers[i], -1));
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

/* What goes into the reply. */
struct selection {
    size_t count;
    struct output outputs[OUTPUTS_MAX];
    struct buffer errors; /* As those of a scorer. */
};

static bool find_score(const struct scoring_call *call, struct bytes wanted, struct output *output)
{
    struct buffer name = {0};
    bool is_found = false;
    for (size_t head = 0; !is_found && head < call->scorer->width; head++) {
        *output = (struct output){.scorer = call->scorer, .first = head, .count = 1};
        name_output(output, &name);
        is_found = bytes_equal(wanted, buffer_bytes(&name));
    }
    buffer_fini(&name);
    return is_found;
}

static enum status select_outputs(const struct scoring_call *call,
                                  const struct infer_request *request, struct selection *selection,
                                  struct error *err)
{
    for (size_t head = 0; request->output_count == 0 && head < call->scorer->width; head++) {
        selection->outputs[selection->count++] =
            (struct output){call->scorer, head, 1, request->wants_binary};
    }
    for (size_t i = 0; i < request->output_count; i++) {
        struct bytes wanted = buffer_bytes(&request->outputs[i].name);
        struct output *output = &selection->outputs[selection->count++];
        if (!find_score(call, wanted, output)) {
            char layer[256];
            snprintf(layer, sizeof layer, "%.*s", (int)wanted.size,
                     buffer_text(&request->outputs[i].name));
            TRY(find_layer(call, layer, output, err));
        }
        output->is_binary = request->outputs[i].is_binary;
    }
    return STATUS_OK;
}

/* Each scorer runs once, however many of the outputs are its own. */
static enum status score(const struct scoring_call *call, const struct infer_request *request,
                         struct selection *selection, struct error *err)
{
    for (size_t i = 0; i < selection->count; i++) {
        struct request_scorer *scorer = selection->outputs[i].scorer;
        size_t first = 0;
        while (selection->outputs[first].scorer != scorer) {
            first++;
        }
        if (first == i) {
            TRY(infer_request_score(request, call, scorer, err));
            buffer_append(&selection->errors, ",",
                          selection->errors.size > 0 && scorer->bad_rows > 0);
            buffer_append(&selection->errors, scorer->errors.data, scorer->errors.size);
        }
    }
    return selection->errors.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Appends an object less its closing brace, so that more members can follow. */
static void open_object(json_t *object, struct buffer *out)
{
    json_write(object, out);
    out->size -= !out->failed;
}

static void write_output(const struct output *output, struct buffer *out)
{
    const struct request_scorer *scorer = output->scorer;
    open_object(describe_output(output, (json_int_t)scorer->rows), out);
    if (output->is_binary) {
        buffer_printf(out, ",\"parameters\":{\"binary_data_size\":%zu}}",
                      scorer->rows * output->count * sizeof(float));
        return;
    }
    buffer_printf(out, ",\"data\":[");
    for (size_t row = 0; row < scorer->rows; row++) {
        for (size_t i = 0; i < output->count; i++) {
            buffer_append(out, ",", row + i > 0);
            request_scorer_write(request_scorer_row(scorer, row)[output->first + i], out);
        }
    }
    buffer_printf(out, "]}");
}

static json_t *describe_reply(const struct scoring_call *call, const struct infer_request *request,
                              const struct buffer *errors)
{
    /* The protocol wants a parameter to be a string, a number or a boolean. */
    json_t *parameters = JSON_MEMBERS({"step", json_count(call->scorer->view->step)});
    if (errors->size > 0) {
        json_put(&parameters, "errors",
                 json_sprintf("[%.*s]", (int)errors->size, buffer_text(errors)));
    }
    json_t *reply = JSON_MEMBERS({"model_name", json_text(call->model_name)},
                                 {"model_version", version_of(call)}, {"parameters", parameters});
    if (request->id.size > 0) {
        json_put(&reply, "id", json_bytes(buffer_bytes(&request->id)));
    }
    return reply;
}

static void write_reply(const struct scoring_call *call, const struct infer_request *request,
                        const struct selection *selection)
{
    struct buffer *out = &call->reply->body;
    call->reply->type = JSON_TYPE;
    open_object(describe_reply(call, request, &selection->errors), out);
    for (size_t i = 0; i < selection->count; i++) {
        buffer_printf(out, i == 0 ? ",\"outputs\":[" : ",");
        write_output(&selection->outputs[i], out);
    }
    buffer_printf(out, "]}");
    char json_size[24];
    snprintf(json_size, sizeof json_size, "%zu", out->size);
    for (size_t i = 0; i < selection->count; i++) {
        const struct output *output = &selection->outputs[i];
        if (!output->is_binary) {
            continue;
        }
        call->reply->type = "application/octet-stream";
        http_set_header(call->reply, JSON_LENGTH_HEADER, json_size);
        for (size_t row = 0; row < output->scorer->rows; row++) {
            buffer_append(out, request_scorer_row(output->scorer, row) + output->first,
                          output->count * sizeof(float));
        }
    }
}

static enum status infer(const struct scoring_call *call, struct infer_request *request,
                         struct selection *selection, struct error *err)
{
    TRY(infer_request_read(request, call->request, err));
    TRY(select_outputs(call, request, selection, err));
    TRY(score(call, request, selection, err));
    write_reply(call, request, selection);
    return STATUS_OK;
}

enum status inference_infer(const struct scoring_call *call, struct error *err)
{
    struct infer_request request = {0};
    struct selection selection = {0};
    enum status status = infer(call, &request, &selection, err);
    buffer_fini(&selection.errors);
    infer_request_fini(&request);
    return status;
}
