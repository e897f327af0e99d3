/* The ops in which an element depends on one element of each input. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

/* Where the op's input number `side` starts in its value. */
static size_t first_column(const struct lowering *lowering, const struct op *op, size_t side)
{
    return op->type == &op_concat && side == 1 ? lowering->values[op->inputs[0]].data.columns : 0;
}

static bool lies_in(const struct lowered_value *input, size_t reader)
{
    return input->in_place && input->last_reader == reader;
}

static void emit_copies(struct lowering *lowering, size_t value)
{
    const struct op *op = graph_op(lowering->graph, value);
    for (size_t side = 0; side < op->input_count; side++) {
        const struct lowered_value *input = &lowering->values[op->inputs[side]];
        if (!lies_in(input, value)) {
            struct view to = view_slice(lowering->values[value].data,
                                        first_column(lowering, op, side), input->data.columns);
            lowering_emit(lowering,
                          (struct kernel_call){.kernel = KERNEL_COPY,
                                               .op = value,
                                               .x = input->data,
                                               .y = to,
                                               .accumulate = op->type == &op_add && side > 0});
        }
    }
}

/* The forward kernel serves backward too, with a call for each input. */
static void emit_each_backward(struct lowering *lowering, size_t value)
{
    const struct op *op = graph_op(lowering->graph, value);
    for (size_t side = 0; side < op->input_count; side++) {
        struct lowered_value *input = &lowering->values[op->inputs[side]];
        if (!lies_in(input, value) && input->gradient.columns > 0) {
            struct view from =
                view_slice(lowering->values[value].gradient, first_column(lowering, op, side),
                           input->gradient.columns);
            size_t other = op->inputs[op->input_count - 1 - side];
            lowering_emit(lowering, (struct kernel_call){.kernel = op->type->backward,
                                                         .op = value,
                                                         .x = from,
                                                         .y = input->gradient,
                                                         .factor = lowering->values[other].data,
                                                         .amount = op->amount,
                                                         .accumulate = input->has_gradient});
        }
        input->has_gradient = true;
    }
}

static const char *concat_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    const char *left = onnx_op_input(translation, op, 0);
    const char *right = onnx_op_input(translation, op, 1);
    return left == NULL ? right : onnx_concat(translation->onnx, ONNX_INPUTS(left, right));
}

const struct op_type op_concat = {.name = "concat",
                                  .columns = COLUMNS_JOINED,
                                  .gradient = GRADIENT_JOINED,
                                  .backward = KERNEL_COPY,
                                  .emit_forward = emit_copies,
                                  .emit_backward = emit_each_backward,
                                  .to_onnx = concat_to_onnx};

size_t graph_concat(struct graph *graph, size_t left, size_t right)
{
    struct op op = {.type = &op_concat, .inputs = {left, right}, .input_count = 2};
    op.columns = graph_columns(graph, left) + graph_columns(graph, right);
    return graph_append(graph, op);
}

static void emit_slice(struct lowering *lowering, size_t value)
{
    struct kernel_call call = lowering_call(lowering, value, KERNEL_COPY);
    call.x = view_slice(call.x, call.first_column, call.y.columns);
    lowering_emit(lowering, call);
}

static void emit_slice_backward(struct lowering *lowering, size_t value)
{
    struct kernel_call call = lowering_call(lowering, value, KERNEL_COPY);
    call.x = call.dy;
    call.y = view_slice(call.dx, call.first_column, call.dy.columns);
    lowering_emit(lowering, call);
}

static const char *slice_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    return onnx_slice(translation->onnx, onnx_op_input(translation, op, 0), op->first_column,
                      op->columns);
}

static const struct op_type op_slice = {.name = "slice",
                                        .columns = COLUMNS_FOLLOW,
                                        .adds_gradients = true,
                                        .emit_forward = emit_slice,
                                        .emit_backward = emit_slice_backward,
                                        .to_onnx = slice_to_onnx};

size_t graph_slice(struct graph *graph, size_t input, size_t first_column, size_t columns)
{
    if (columns == 0 || first_column + columns > graph_columns(graph, input)) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot take %zu columns from column %zu of %zu",
                     columns, first_column, graph_columns(graph, input));
    }
    return graph_append(graph, (struct op){.type = &op_slice,
                                           .inputs = {input},
                                           .input_count = 1,
                                           .columns = columns,
                                           .first_column = first_column});
}

static const char *arithmetic_to_onnx(const struct onnx_translation *translation,
                                      const struct op *op)
{
    return ONNX_OP(translation->onnx, op->type == &op_add ? "Add" : "Mul",
                   onnx_op_input(translation, op, 0), onnx_op_input(translation, op, 1));
}

const struct op_type op_add = {.name = "add",
                               .columns = COLUMNS_ADDED,
                               .gradient = GRADIENT_IF_INPUTS,
                               .backward = KERNEL_COPY,
                               .emit_forward = emit_copies,
                               .emit_backward = emit_each_backward,
                               .to_onnx = arithmetic_to_onnx};

static const struct op_type op_multiply = {.name = "multiply",
                                           .columns = COLUMNS_MULTIPLIED,
                                           .gradient = GRADIENT_IF_INPUTS,
                                           .forward = KERNEL_MULTIPLY,
                                           .backward = KERNEL_MULTIPLY,
                                           .emit_backward = emit_each_backward,
                                           .to_onnx = arithmetic_to_onnx};

static size_t arithmetic(struct graph *graph, const struct op_type *type, size_t left, size_t right)
{
    struct op op = {.type = type, .inputs = {left, right}, .input_count = 2};
    op.columns = graph_columns(graph, left);
    if (graph_columns(graph, right) != op.columns) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot %s %zu columns %s %zu", type->name,
                     graph_columns(graph, right), type == &op_add ? "to" : "by", op.columns);
    }
    return graph_append(graph, op);
}

size_t graph_add(struct graph *graph, size_t left, size_t right)
{
    return arithmetic(graph, &op_add, left, right);
}

size_t graph_multiply(struct graph *graph, size_t left, size_t right)
{
    return arithmetic(graph, &op_multiply, left, right);
}

static void emit_dropout(struct lowering *lowering, size_t value)
{
    enum kernel kernel = lowering->training ? KERNEL_DROPOUT : KERNEL_COPY;
    lowering_emit(lowering, lowering_call(lowering, value, kernel));
}

static const char *dropout_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    return onnx_op_input(translation, op, 0);
}

const struct op_type op_dropout = {.name = "dropout",
                                   .columns = COLUMNS_JOINED,
                                   .gradient = GRADIENT_JOINED,
                                   .backward = KERNEL_DROPOUT,
                                   .emit_forward = emit_dropout,
                                   .emit_backward = emit_each_backward,
                                   .to_onnx = dropout_to_onnx};

size_t graph_dropout(struct graph *graph, size_t input, float rate)
{
    ASSERT(rate >= 0 && rate < 1);
    struct op op = {.type = &op_dropout, .inputs = {input}, .input_count = 1, .amount = rate};
    op.columns = graph_columns(graph, input);
    return rate == 0 || op.columns == 0 ? input : graph_append(graph, op);
}

static const char *sigmoid_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    return ONNX_OP(translation->onnx, "Sigmoid", onnx_op_input(translation, op, 0));
}

static const struct op_type op_sigmoid = {.name = "sigmoid",
                                          .columns = COLUMNS_MIXED,
                                          .adds_gradients = true,
                                          .forward = KERNEL_SIGMOID,
                                          .backward = KERNEL_SIGMOID_BACKWARD,
                                          .to_onnx = sigmoid_to_onnx};

size_t graph_sigmoid(struct graph *graph, size_t input)
{
    return graph_append(graph, (struct op){.type = &op_sigmoid,
                                           .inputs = {input},
                                           .input_count = 1,
                                           .columns = graph_columns(graph, input)});
}
