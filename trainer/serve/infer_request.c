#include "trainer/serve/infer_request.h"

#include "common/conf/scalar.h"
#include "trainer/serve/input_tensor.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_true(struct json_entry entry, bool otherwise)
{
    return entry.shape == SHAPE_NULL ? otherwise : bytes_equal(entry.value, text_bytes("true"));
}

static bool is_array(struct json_entry entry)
{
    return entry.shape == SHAPE_ARRAY || entry.shape == SHAPE_DEEP_ARRAY;
}

static enum status read_outputs(struct infer_request *request, struct json_entry outputs,
                                struct error *err)
{
    if (outputs.shape == SHAPE_NULL) {
        return STATUS_OK;
    }
    if (!is_array(outputs)) {
        return FAIL(err, STATUS_INVALID, "\"outputs\" must be an array");
    }
    struct json_cursor cursor = json_cursor_of(outputs.value);
    json_take(&cursor, '[');
    for (size_t i = 0; json_next_item(&cursor, i, ']', err) == STATUS_OK; i++) {
        struct json_entry name = {0};
        struct json_entry binary = {0};
        struct json_wanted wanted[] = {
            {"name", &name}, {"parameters.binary_data", &binary}, {NULL, NULL}};
        TRY(json_scan_value(&cursor, json_keep_wanted, wanted, &(struct json_entry){0}, err));
        if (i == OUTPUTS_MAX) {
            return FAIL(err, STATUS_INVALID, "the request names over %d outputs", OUTPUTS_MAX);
        }
        struct wanted_output *output = &request->outputs[request->output_count++];
        output->is_binary = is_true(binary, request->wants_binary);
        if (json_scan_text(name, &output->name, err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "an output's \"name\"");
        }
    }
    return STATUS_OK;
}

enum status infer_request_read(struct infer_request *request, const struct http_request *http,
                               struct error *err)
{
    struct bytes body = http->body;
    uint64_t json_size = body.size;
    const char *length = http_header(http, JSON_LENGTH_HEADER);
    if (length != NULL && scalar_integer(length, 0, body.size, &json_size, err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, JSON_LENGTH_HEADER);
    }
    struct json_entry id = {0};
    struct json_entry binary = {0};
    struct json_entry outputs = {0};
    struct json_wanted wanted[] = {{"id", &id},
                                   {"parameters.binary_data_output", &binary},
                                   {"inputs", &request->inputs},
                                   {"outputs", &outputs},
                                   {NULL, NULL}};
    struct json_cursor cursor = json_cursor_of((struct bytes){body.data, json_size});
    TRY(json_scan_value(&cursor, json_keep_wanted, wanted, &(struct json_entry){0}, err));
    TRY(json_expect_end(&cursor, err));

    request->wants_binary = is_true(binary, false);
    if (id.shape != SHAPE_NULL && json_scan_text(id, &request->id, err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "\"id\"");
    }
    request->binary = (struct bytes){(const uint8_t *)body.data + json_size, body.size - json_size};
    return read_outputs(request, outputs, err);
}

void infer_request_fini(struct infer_request *request)
{
    for (size_t i = 0; i < request->output_count; i++) {
        buffer_fini(&request->outputs[i].name);
    }
    buffer_fini(&request->id);
}

struct tensor_table {
    struct request_columns *columns;
    struct input_tensor *tensors; /* One for each column; without a name if it was not given. */
    uint64_t rows, rows_taken;
};

static bool is_given(const struct tensor_table *table, const struct request_column *column)
{
    return table->tensors[column - table->columns->items].name.size > 0;
}

/* Takes over `tensor`, if it is one of the model's. */
static enum status place_tensor(struct tensor_table *table, struct input_tensor *tensor,
                                struct error *err)
{
    struct bytes name = buffer_bytes(&tensor->name);
    size_t place = request_columns_find(table->columns, name);
    if (place == table->columns->count) {
        return STATUS_OK;
    }
    if (is_given(table, &table->columns->items[place])) {
        return FAIL(err, STATUS_INVALID, "the input '%.*s' is given twice", QUOTED(name));
    }
    if (table->rows != UINT64_MAX && table->rows != tensor->rows) {
        return FAIL(err, STATUS_INVALID,
                    "the input '%.*s' has %" PRIu64 " rows, but those before it have %" PRIu64,
                    QUOTED(name), tensor->rows, table->rows);
    }
    table->rows = tensor->rows;
    table->tensors[place] = *tensor;
    *tensor = (struct input_tensor){0};
    return STATUS_OK;
}

static enum status check_presence(const struct tensor_table *table, struct error *err)
{
    const struct request_columns *columns = table->columns;
    for (const struct request_column *column = columns->items;
         column < columns->items + columns->count; column++) {
        /* A vector and its parts stand for each other. */
        const struct request_column *other =
            column->part_count > 0 ? &columns->items[columns->dense_columns[column->first_input]]
                                   : column->vector;
        if (!is_given(table, column) && (other == NULL || !is_given(table, other))) {
            return FAIL(err, STATUS_INVALID,
                        "the request has no input '%.200s'; the model's metadata lists them all",
                        column->name);
        }
    }
    return STATUS_OK;
}

static enum status read_inputs(struct tensor_table *table, struct json_entry inputs,
                               struct bytes binary, struct error *err)
{
    if (!is_array(inputs)) {
        return FAIL(err, STATUS_INVALID,
                    "the body needs \"inputs\": an array with a tensor for each column");
    }
    if ((table->tensors = calloc(table->columns->count, sizeof *table->tensors)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    table->rows = UINT64_MAX;
    struct json_cursor cursor = json_cursor_of(inputs.value);
    json_take(&cursor, '[');
    for (size_t i = 0; json_next_item(&cursor, i, ']', err) == STATUS_OK; i++) {
        struct input_tensor tensor = {0};
        enum status status = input_tensor_read(&tensor, &cursor, &binary, err);
        if (status == STATUS_OK) {
            status = place_tensor(table, &tensor, err);
        }
        input_tensor_fini(&tensor);
        TRY(status);
    }
    if (binary.size > 0) {
        return FAIL(err, STATUS_INVALID, "the last %zu bytes of the body belong to no input",
                    binary.size);
    }
    return check_presence(table, err);
}

static enum status next_row(void *context, const struct layout **layout, struct bytes *record,
                            struct error *err)
{
    struct tensor_table *table = context;
    struct request_columns *columns = table->columns;
    if (table->rows_taken++ == table->rows) {
        return STATUS_END;
    }
    request_columns_start_row(columns);
    for (size_t i = 0; i < columns->count; i++) {
        if (!is_given(table, &columns->items[i])) {
            continue;
        }
        struct json_entry value;
        enum status status = input_tensor_next(&table->tensors[i], &value, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status == STATUS_INVALID ? STATUS_PROTOCOL : status,
                             "input '%.200s'", columns->items[i].name);
        }
        request_columns_set(columns, i, value);
    }
    return request_columns_end_row(columns, layout, record, err);
}

enum status infer_request_score(const struct infer_request *request,
                                const struct scoring_call *call, struct request_scorer *scorer,
                                struct error *err)
{
    struct tensor_table table = {.columns = &scorer->columns};
    enum status status = read_inputs(&table, request->inputs, request->binary, err);
    if (status == STATUS_OK) {
        status = scoring_call_check_rows(call, table.rows, err);
    }
    if (status == STATUS_OK) {
        status = request_scorer_run(scorer, (struct row_source){&table, next_row}, err);
    }
    for (size_t i = 0; table.tensors != NULL && i < table.columns->count; i++) {
        input_tensor_fini(&table.tensors[i]);
    }
    free(table.tensors);
    return status;
}
