#include "trainer/serve/input_tensor.h"

#include "common/base/bf16.h"
#include "trainer/data/arrow/value_text.h"

#include <inttypes.h>

struct datatype {
    const char *name;
    enum arrow_type type;
    int32_t width; /* In bytes; for BYTES, that of the length before each value. */
};

static const struct datatype datatypes[] = {
    {"BYTES", TYPE_BYTES, 4},     {"BOOL", TYPE_BOOLEAN, 1},    {"INT8", TYPE_SIGNED, 1},
    {"INT16", TYPE_SIGNED, 2},    {"INT32", TYPE_SIGNED, 4},    {"INT64", TYPE_SIGNED, 8},
    {"UINT8", TYPE_UNSIGNED, 1},  {"UINT16", TYPE_UNSIGNED, 2}, {"UINT32", TYPE_UNSIGNED, 4},
    {"UINT64", TYPE_UNSIGNED, 8}, {"FP16", TYPE_FLOAT, 2},      {"FP32", TYPE_FLOAT, 4},
    {"FP64", TYPE_FLOAT, 8},      {"BF16", TYPE_FLOAT, 2}};

struct description {
    struct json_entry name, datatype, shape, data, binary_size;
};

static bool read_count(struct json_entry entry, uint64_t *count)
{
    struct error ignored;
    return entry.shape == SHAPE_PLAIN && value_id(entry.value, count, &ignored) == STATUS_OK &&
           *count <= UINT32_MAX;
}

static enum status read_shape(struct input_tensor *tensor, struct json_entry shape,
                              struct error *err)
{
    uint64_t sizes[2] = {0, 1};
    size_t rank = 0;
    bool is_sound = shape.shape == SHAPE_ARRAY;
    struct json_cursor cursor = json_cursor_of(is_sound ? shape.value : text_bytes(""));
    json_take(&cursor, '[');
    for (; is_sound && json_next_item(&cursor, rank, ']', err) == STATUS_OK; rank++) {
        struct json_entry size;
        TRY(json_scan_value(&cursor, NULL, NULL, &size, err));
        is_sound = rank < COUNT_OF(sizes) && read_count(size, &sizes[rank]);
    }
    if (!is_sound || rank == 0) {
        return FAIL(err, STATUS_INVALID, "its \"shape\" must be [rows] or [rows, length]");
    }
    tensor->rows = sizes[0];
    tensor->width = sizes[1];
    return STATUS_OK;
}

static enum status fail_count(const struct input_tensor *tensor, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "its data do not fit its shape, [%" PRIu64 ", %" PRIu64 "]",
                tensor->rows, tensor->width);
}

static enum status copy_strings(struct input_tensor *tensor, struct bytes data, struct error *err)
{
    const uint8_t *at = data.data;
    const uint8_t *end = at + data.size;
    buffer_append(&tensor->offsets, &(uint32_t){0}, sizeof(uint32_t));
    for (uint64_t i = 0; i < tensor->rows * tensor->width; i++) {
        uint32_t size;
        if ((size_t)(end - at) < sizeof size) {
            return fail_count(tensor, err);
        }
        memcpy(&size, at, sizeof size);
        at += sizeof size;
        if ((size_t)(end - at) < size) {
            return fail_count(tensor, err);
        }
        buffer_append(&tensor->values, at, size);
        buffer_append(&tensor->offsets, &(uint32_t){(uint32_t)tensor->values.size}, sizeof size);
        at += size;
    }
    return at == end ? STATUS_OK : fail_count(tensor, err);
}

static void pack_bits(struct bytes data, struct buffer *out)
{
    uint8_t *bits = buffer_extend(out, data.size / 8 + 1);
    for (size_t i = 0; bits != NULL && i < data.size; i++) {
        unsigned bit = ((const uint8_t *)data.data)[i] != 0;
        bits[i / 8] = (uint8_t)((i % 8 == 0 ? 0 : bits[i / 8]) | bit << i % 8);
    }
}

static void widen_bf16(struct bytes data, struct buffer *out)
{
    for (size_t at = 0; at < data.size; at += sizeof(uint16_t)) {
        uint16_t value;
        memcpy(&value, (const uint8_t *)data.data + at, sizeof value);
        buffer_append(out, &(float){bf16_to_float(value)}, sizeof(float));
    }
}

static enum status copy_binary(struct input_tensor *tensor, const struct datatype *type,
                               struct bytes data, struct error *err)
{
    bool is_list = tensor->width != 1;
    tensor->column = (struct arrow_column){
        .named = {.is_list = is_list, .kind = type->type == TYPE_BYTES ? KIND_TEXT : KIND_ANY},
        .steps = {{NESTING_FIXED_LIST, (int32_t)MIN_OF(tensor->width, INT32_MAX)}},
        .depth = is_list,
        .type = type->type,
        .width = type->width};
    size_t width = (size_t)type->width;
    if (type->type == TYPE_BYTES) {
        TRY(copy_strings(tensor, data, err));
    } else if (data.size % width != 0 || data.size / width != tensor->rows * tensor->width) {
        return fail_count(tensor, err);
    } else if (type->type == TYPE_BOOLEAN) {
        pack_bits(data, &tensor->values);
    } else if (strcmp(type->name, "BF16") == 0) {
        widen_bf16(data, &tensor->values);
        tensor->column.width = sizeof(float);
    } else {
        buffer_append(&tensor->values, data.data, data.size); /* So that they are aligned. */
    }
    return tensor->values.failed || tensor->offsets.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status read_data(struct input_tensor *tensor, const struct description *found,
                             struct bytes *binary, struct error *err)
{
    const struct datatype *type = datatypes;
    while (!bytes_equal(found->datatype.value, text_bytes(type->name))) {
        if (++type == datatypes + COUNT_OF(datatypes)) {
            return FAIL(err, STATUS_INVALID,
                        "its \"datatype\" must be one of the protocol's, such as BYTES or FP32");
        }
    }
    TRY(read_shape(tensor, found->shape, err));
    if (found->data.shape == SHAPE_ARRAY || found->data.shape == SHAPE_DEEP_ARRAY) {
        tensor->is_nested = found->data.shape == SHAPE_DEEP_ARRAY;
        tensor->data = json_cursor_of(found->data.value);
        json_take(&tensor->data, '[');
        return tensor->rows > 0 || json_take(&tensor->data, ']') ? STATUS_OK
                                                                 : fail_count(tensor, err);
    }
    uint64_t size;
    if (!read_count(found->binary_size, &size)) {
        return FAIL(err, STATUS_INVALID, "it needs an array as its \"data\", or binary data");
    }
    if (size > binary->size) {
        return FAIL(err, STATUS_INVALID, "the body ends inside its binary data");
    }
    struct bytes data = {binary->data, size};
    *binary = (struct bytes){(const uint8_t *)binary->data + size, binary->size - size};
    tensor->is_binary = true;
    return copy_binary(tensor, type, data, err);
}

enum status input_tensor_read(struct input_tensor *tensor, struct json_cursor *cursor,
                              struct bytes *binary, struct error *err)
{
    struct description found = {0};
    struct json_wanted wanted[] = {{"name", &found.name},
                                   {"datatype", &found.datatype},
                                   {"shape", &found.shape},
                                   {"data", &found.data},
                                   {"parameters.binary_data_size", &found.binary_size},
                                   {NULL, NULL}};
    TRY(json_scan_value(cursor, json_keep_wanted, wanted, &(struct json_entry){0}, err));
    if (json_scan_text(found.name, &tensor->name, err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "an input's \"name\"");
    }
    enum status status = read_data(tensor, &found, binary, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "input '%.*s'", QUOTED(buffer_bytes(&tensor->name)));
    }
    return STATUS_OK;
}

void input_tensor_fini(struct input_tensor *tensor)
{
    buffer_fini(&tensor->name);
    buffer_fini(&tensor->values);
    buffer_fini(&tensor->offsets);
    buffer_fini(&tensor->cell);
}

static void next_binary(struct input_tensor *tensor)
{
    bool has_offsets = tensor->column.type == TYPE_BYTES;
    const void *buffers[] = {NULL, has_offsets ? tensor->offsets.data : tensor->values.data,
                             tensor->values.data};
    struct ArrowArray leaf = {.buffers = buffers};
    struct ArrowArray list = {.buffers = buffers, .children = &(struct ArrowArray *){&leaf}};
    bool is_sound = arrow_append_cell(&tensor->column, tensor->width == 1 ? &leaf : &list,
                                      (int64_t)tensor->row, SIZE_MAX, &tensor->cell);
    ASSERT(is_sound);
}

/* The item at `index` in the array that `cursor` is in. */
static enum status next_item(const struct input_tensor *tensor, struct json_cursor *cursor,
                             uint64_t index, struct json_entry *item, struct error *err)
{
    if (json_next_item(cursor, index, ']', err) != STATUS_OK) {
        return fail_count(tensor, err);
    }
    return json_scan_value(cursor, NULL, NULL, item, err);
}

/* Each row is an array of its own. Those of a list may differ in length. */
static enum status next_nested(struct input_tensor *tensor, struct json_entry *value,
                               struct error *err)
{
    TRY(next_item(tensor, &tensor->data, tensor->row, value, err));
    if (value->shape != SHAPE_ARRAY || tensor->width != 1) {
        return STATUS_OK;
    }
    struct json_cursor row = json_cursor_of(value->value);
    struct json_entry only;
    json_take(&row, '[');
    if (next_item(tensor, &row, 0, &only, err) == STATUS_OK && json_take(&row, ']')) {
        *value = only;
    }
    return STATUS_OK;
}

static enum status next_flat_list(struct input_tensor *tensor, struct error *err)
{
    if (tensor->row > 0) {
        json_take(&tensor->data, ',');
    }
    const char *start = tensor->data.at;
    for (uint64_t i = 0; i < tensor->width; i++) {
        TRY(next_item(tensor, &tensor->data, i, &(struct json_entry){0}, err));
    }
    buffer_append(&tensor->cell, "[", 1);
    buffer_append(&tensor->cell, start, (size_t)(tensor->data.at - start));
    buffer_append(&tensor->cell, "]", 1);
    return STATUS_OK;
}

enum status input_tensor_next(struct input_tensor *tensor, struct json_entry *value,
                              struct error *err)
{
    buffer_clear(&tensor->cell);
    if (tensor->is_binary) {
        next_binary(tensor);
        *value = (struct json_entry){.value = buffer_bytes(&tensor->cell),
                                     .shape = tensor->width == 1 ? SHAPE_PLAIN : SHAPE_ARRAY};
    } else if (tensor->is_nested || tensor->width == 1) {
        TRY(next_nested(tensor, value, err));
    } else {
        TRY(next_flat_list(tensor, err));
        *value = (struct json_entry){.value = buffer_bytes(&tensor->cell), .shape = SHAPE_ARRAY};
    }
    if (++tensor->row == tensor->rows && !tensor->is_binary && !json_take(&tensor->data, ']')) {
        return fail_count(tensor, err);
    }
    return tensor->cell.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
