#include "trainer/graph/core/onnx_writer.h"

#include "common/base/protobuf.h"
#include "common/base/text.h"

#include <stdio.h>

/* Those of ONNX 1.12, which runtimes since 2022 read. */
enum {
    IR_VERSION = 8,
    OPSET = 17
};

/* The numbers of the fields and enums in onnx.proto, a message a line. */
/* clang-format off */
enum {
    MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_METADATA = 14,
    OPSET_VERSION = 2,
    GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12,
    NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP = 4, NODE_ATTRIBUTE = 5,
    ATTRIBUTE_NAME = 1, ATTRIBUTE_INT = 3, ATTRIBUTE_INTS = 8, ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_IS_INT = 2, ATTRIBUTE_IS_INTS = 7,
    TENSOR_DIMS = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_RAW_DATA = 9,
    TENSOR_EXTERNAL_DATA = 13, TENSOR_LOCATION = 14, LOCATION_EXTERNAL = 1,
    ENTRY_KEY = 1, ENTRY_VALUE = 2,
    VALUE_NAME = 1, VALUE_TYPE = 2,
    TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2,
    SHAPE_DIM = 1, DIM_VALUE = 1, DIM_NAME = 2
};
/* clang-format on */

static const char *checked(struct onnx *onnx, const char *name)
{
    onnx->graph.failed |= name == NULL;
    return name == NULL ? "" : name;
}

static const char *new_name(struct onnx *onnx, const char *stem)
{
    return checked(onnx, arena_printf(&onnx->names, "%s_%zu", stem, onnx->value_count++));
}

static void put_entry(struct buffer *out, unsigned field, const char *key, const char *value)
{
    struct buffer entry = {0};
    protobuf_text(&entry, ENTRY_KEY, key);
    protobuf_text(&entry, ENTRY_VALUE, value);
    protobuf_message(out, field, &entry);
}

const char *onnx_node(struct onnx *onnx, const struct onnx_node *node)
{
    const char *name = node->output != NULL ? node->output : new_name(onnx, node->op);
    struct buffer message = {0};
    for (const char *const *input = node->inputs; *input != NULL; input++) {
        protobuf_text(&message, NODE_INPUT, *input);
    }
    protobuf_text(&message, NODE_OUTPUT, name);
    protobuf_text(&message, NODE_OP, node->op);
    for (size_t i = 0; i < COUNT_OF(node->attributes) && node->attributes[i].name != NULL; i++) {
        const struct onnx_attribute *from = &node->attributes[i];
        struct buffer attribute = {0};
        protobuf_text(&attribute, ATTRIBUTE_NAME, from->name);
        bool is_list = from->list_size > 0;
        for (size_t j = 0; j < MAX_OF(from->list_size, 1); j++) {
            protobuf_integer(&attribute, is_list ? ATTRIBUTE_INTS : ATTRIBUTE_INT,
                             (uint64_t)from->values[j]);
        }
        protobuf_integer(&attribute, ATTRIBUTE_TYPE,
                         is_list ? ATTRIBUTE_IS_INTS : ATTRIBUTE_IS_INT);
        protobuf_message(&message, NODE_ATTRIBUTE, &attribute);
    }
    protobuf_message(&onnx->graph, GRAPH_NODE, &message);
    return name;
}

uint64_t onnx_tensor_bytes(const struct onnx_tensor *tensor)
{
    uint64_t bytes = tensor->type == ONNX_FLOAT ? sizeof(float) : sizeof(int64_t);
    for (size_t i = 0; i < tensor->rank; i++) {
        bytes *= tensor->shape[i];
    }
    return bytes;
}

/* `message` holds the tensor's data, or says where it is. */
static const char *add_tensor(struct onnx *onnx, const struct onnx_tensor *tensor,
                              struct buffer *message)
{
    const char *name = new_name(onnx, "constant");
    for (size_t i = 0; i < tensor->rank; i++) {
        protobuf_integer(message, TENSOR_DIMS, tensor->shape[i]);
    }
    protobuf_integer(message, TENSOR_TYPE, tensor->type);
    protobuf_text(message, TENSOR_NAME, name);
    protobuf_message(&onnx->graph, GRAPH_INITIALIZER, message);
    return name;
}

const char *onnx_constant(struct onnx *onnx, const struct onnx_tensor *tensor, const void *data)
{
    struct buffer message = {0};
    protobuf_bytes(&message, TENSOR_RAW_DATA, (struct bytes){data, onnx_tensor_bytes(tensor)});
    return add_tensor(onnx, tensor, &message);
}

const char *onnx_external(struct onnx *onnx, const struct onnx_tensor *tensor, const char *file,
                          uint64_t offset)
{
    struct buffer message = {0};
    char number[32];
    put_entry(&message, TENSOR_EXTERNAL_DATA, "location", file);
    snprintf(number, sizeof number, "%" PRIu64, offset);
    put_entry(&message, TENSOR_EXTERNAL_DATA, "offset", number);
    snprintf(number, sizeof number, "%" PRIu64, onnx_tensor_bytes(tensor));
    put_entry(&message, TENSOR_EXTERNAL_DATA, "length", number);
    protobuf_integer(&message, TENSOR_LOCATION, LOCATION_EXTERNAL);
    return add_tensor(onnx, tensor, &message);
}

const char *onnx_integers(struct onnx *onnx, const int64_t *values, size_t count)
{
    return onnx_constant(onnx, &(struct onnx_tensor){ONNX_INT64, 1, {count}}, values);
}

const char *onnx_floats(struct onnx *onnx, const float *values, size_t count)
{
    return onnx_constant(onnx, &(struct onnx_tensor){ONNX_FLOAT, 1, {count}}, values);
}

const char *onnx_float(struct onnx *onnx, float value)
{
    return onnx_floats(onnx, &value, 1);
}

const char *onnx_cast(struct onnx *onnx, const char *input, enum onnx_type type)
{
    return onnx_node(onnx, &(struct onnx_node){.op = "Cast",
                                               .inputs = ONNX_INPUTS(input),
                                               .attributes = {{"to", {type}, 0}}});
}

const char *onnx_transpose(struct onnx *onnx, const char *input)
{
    return onnx_node(onnx, &(struct onnx_node){.op = "Transpose",
                                               .inputs = ONNX_INPUTS(input),
                                               .attributes = {{"perm", {0, 2, 1}, 3}}});
}

const char *onnx_slice(struct onnx *onnx, const char *input, size_t first, size_t count)
{
    const char *start = ONNX_INTEGERS(onnx, (int64_t)first);
    const char *end = ONNX_INTEGERS(onnx, (int64_t)(first + count));
    return ONNX_OP(onnx, "Slice", input, start, end, ONNX_INTEGERS(onnx, -1));
}

void onnx_add_run(struct buffer *columns, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_append(columns, &(int64_t){(int64_t)(first + i)}, sizeof(int64_t));
    }
}

const char *onnx_gather(struct onnx *onnx, const char *data, int64_t axis, const char *indices)
{
    return onnx_node(onnx, &(struct onnx_node){.op = "Gather",
                                               .inputs = ONNX_INPUTS(data, indices),
                                               .attributes = {{"axis", {axis}, 0}}});
}

const char *onnx_columns(struct onnx *onnx, const char *matrix, struct buffer *columns)
{
    const char *indices =
        onnx_integers(onnx, (const void *)columns->data, columns->size / sizeof(int64_t));
    onnx->graph.failed |= columns->failed;
    buffer_fini(columns);
    return onnx_gather(onnx, matrix, 1, indices);
}

const char *onnx_concat(struct onnx *onnx, const char *const *inputs)
{
    struct onnx_node node = {.op = "Concat", .inputs = inputs, .attributes = {{"axis", {1}, 0}}};
    return inputs[1] == NULL ? inputs[0] : onnx_node(onnx, &node);
}

const char *onnx_sum(struct onnx *onnx, const char *input, int64_t axis, bool keeps_axis)
{
    const char *axes = onnx_integers(onnx, &axis, 1);
    return onnx_node(onnx, &(struct onnx_node){.op = "ReduceSum",
                                               .inputs = ONNX_INPUTS(input, axes),
                                               .attributes = {{"keepdims", {keeps_axis}, 0}}});
}

static void declare(struct onnx *onnx, unsigned field, const char *name, enum onnx_type element,
                    size_t columns)
{
    struct buffer dim = {0};
    struct buffer shape = {0};
    protobuf_text(&dim, DIM_NAME, "rows");
    protobuf_message(&shape, SHAPE_DIM, &dim);
    if (columns > 0) {
        struct buffer width = {0};
        if (columns != ONNX_ANY) {
            protobuf_integer(&width, DIM_VALUE, columns);
        }
        protobuf_message(&shape, SHAPE_DIM, &width);
    }
    struct buffer tensor = {0};
    struct buffer type = {0};
    struct buffer value = {0};
    protobuf_integer(&tensor, TYPE_ELEMENT, element);
    protobuf_message(&tensor, TYPE_SHAPE, &shape);
    protobuf_message(&type, TYPE_TENSOR, &tensor);
    protobuf_text(&value, VALUE_NAME, name);
    protobuf_message(&value, VALUE_TYPE, &type);
    protobuf_message(&onnx->graph, field, &value);
}

const char *onnx_input(struct onnx *onnx, const char *name, const char *suffix, enum onnx_type type,
                       size_t columns)
{
    const char *whole = checked(onnx, arena_printf(&onnx->names, "%s%s", name, suffix));
    declare(onnx, GRAPH_INPUT, whole, type, columns);
    return whole;
}

void onnx_output(struct onnx *onnx, const char *name, size_t columns)
{
    declare(onnx, GRAPH_OUTPUT, name, ONNX_FLOAT, columns);
}

void onnx_metadata(struct onnx *onnx, const char *key, const char *value)
{
    put_entry(&onnx->metadata, MODEL_METADATA, key, value);
}

void onnx_finish(struct onnx *onnx, struct buffer *out)
{
    struct buffer opset = {0};
    protobuf_integer(out, MODEL_IR_VERSION, IR_VERSION);
    protobuf_text(out, MODEL_PRODUCER, "sherd");
    protobuf_text(&onnx->graph, GRAPH_NAME, "sherd");
    protobuf_message(out, MODEL_GRAPH, &onnx->graph);
    protobuf_integer(&opset, OPSET_VERSION, OPSET);
    protobuf_message(out, MODEL_OPSET, &opset);
    buffer_append(out, onnx->metadata.data, onnx->metadata.size);
    out->failed |= onnx->metadata.failed;
    buffer_fini(&onnx->metadata);
    arena_fini(&onnx->names);
}
