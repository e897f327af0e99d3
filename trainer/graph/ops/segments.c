/* From a batch's rows to a field's entries, and back. Each way is the other's gradient. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static const char *broadcast_to_onnx(const struct onnx_translation *translation,
                                     const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *rows =
        ONNX_OP(onnx, "Unsqueeze", onnx_op_input(translation, op, 0), ONNX_INTEGERS(onnx, 1));
    const char *mask = translation->fields[op->first_field].mask;
    return onnx_as_matrix(onnx, ONNX_OP(onnx, "Mul", rows, mask), op->columns);
}

static const char *masked_sum(const struct onnx_translation *translation, const struct op *op,
                              const char *mask)
{
    const char *x = onnx_by_row(translation, op, onnx_op_input(translation, op, 0), op->columns);
    return onnx_sum(translation->onnx, ONNX_OP(translation->onnx, "Mul", x, mask), 1, false);
}

static const char *sum_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    return masked_sum(translation, op, translation->fields[op->first_field].mask);
}

static const char *last_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *is_last =
        ONNX_OP(onnx, "Equal", translation->fields[op->first_field].from_end, onnx_float(onnx, 0));
    return masked_sum(translation, op, onnx_cast(onnx, is_last, ONNX_FLOAT));
}

#define SEGMENT_OP(name_, forward_, backward_, to_onnx_)                                           \
    {                                                                                              \
        .name = (name_), .columns = COLUMNS_FOLLOW, .changes_rows = true, .adds_gradients = true,  \
        .forward = (forward_), .backward = (backward_), .emit_backward = lowering_emit_reversed,   \
        .to_onnx = (to_onnx_)                                                                      \
    }

static const struct op_type op_broadcast =
    SEGMENT_OP("broadcast", KERNEL_BROADCAST, KERNEL_SEGMENT_SUM, broadcast_to_onnx);
static const struct op_type op_sum =
    SEGMENT_OP("segment_sum", KERNEL_SEGMENT_SUM, KERNEL_BROADCAST, sum_to_onnx);
static const struct op_type op_last =
    SEGMENT_OP("segment_last", KERNEL_SEGMENT_LAST, KERNEL_SEGMENT_LAST_BACKWARD, last_to_onnx);

size_t graph_broadcast(struct graph *graph, size_t input, size_t field)
{
    const struct op *rows = graph_op(graph, input);
    if (rows->entries_of != 0 || rows->columns == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "only columns of the batch's rows can be given to entries");
    }
    return graph_append(graph, (struct op){.type = &op_broadcast,
                                           .inputs = {input},
                                           .input_count = 1,
                                           .columns = rows->columns,
                                           .entries_of = field + 1,
                                           .first_field = field,
                                           .field_count = 1});
}

static size_t pool(struct graph *graph, const struct op_type *type, size_t input)
{
    const struct op *entries = graph_op(graph, input);
    if (entries->entries_of == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "its input must have a row for each entry of a field");
    }
    return graph_append(graph, (struct op){.type = type,
                                           .inputs = {input},
                                           .input_count = 1,
                                           .columns = entries->columns,
                                           .first_field = entries->entries_of - 1,
                                           .field_count = 1});
}

size_t graph_segment_sum(struct graph *graph, size_t input)
{
    return pool(graph, &op_sum, input);
}

size_t graph_segment_last(struct graph *graph, size_t input)
{
    return pool(graph, &op_last, input);
}
