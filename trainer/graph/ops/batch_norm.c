/* Batch norm. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>

static void emit_backward(struct lowering *lowering, size_t value)
{
    struct kernel_call call = lowering_call(lowering, value, KERNEL_NORM_BACKWARD);
    call.amount = lowering->statistic_share;
    lowering_emit(lowering, call);
}

static const char *batch_norm_to_onnx(const struct onnx_translation *translation,
                                      const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const float *variance = translation->dense + op->statistics + op->columns;
    struct buffer factors = {0};
    for (size_t i = 0; i < op->columns; i++) {
        float factor =
            translation->dense[op->weights + i] / sqrtf(fmaxf(variance[i], 0) + NORM_EPSILON);
        buffer_append(&factors, &factor, sizeof factor);
    }
    const char *scale = onnx_floats(onnx, (const void *)factors.data, factors.size / sizeof(float));
    onnx->graph.failed |= factors.failed;
    buffer_fini(&factors);
    const char *mean = onnx_parameters(translation, op->statistics, op->columns);
    const char *shift = onnx_parameters(translation, op->bias, op->columns);
    const char *centered = ONNX_OP(onnx, "Sub", onnx_op_input(translation, op, 0), mean);
    return ONNX_OP(onnx, "Add", ONNX_OP(onnx, "Mul", centered, scale), shift);
}

const struct op_type op_batch_norm = {.name = "batch_norm",
                                      .columns = COLUMNS_JOINED,
                                      .forward = KERNEL_NORM,
                                      .emit_backward = emit_backward,
                                      .to_onnx = batch_norm_to_onnx};

size_t graph_norm(struct graph *graph, size_t input, const char *name, bool relu)
{
    static const char *const parts[] = {"scale", "shift", "mean", "variance"};
    struct op op = {.type = &op_batch_norm, .inputs = {input}, .input_count = 1, .relu = relu};
    op.columns = graph_columns(graph, input);
    if (graph_op(graph, input)->entries_of != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "batch_norm does not apply to a field's entries; use a layer_norm layer");
    }
    if (op.columns == 0) {
        return input;
    }
    op.weights = graph->trained_floats;
    op.bias = op.weights + op.columns;
    op.statistics = graph->statistic_floats;
    op.saved_floats = 2 * op.columns;
    size_t value = graph_append(graph, op);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct graph_variable variable = {.rows = 1,
                                          .columns = op.columns,
                                          .init_center = i == 0 || i == 3 ? 1 : 0,
                                          .is_statistic = i >= 2};
        graph_add_variable(graph, variable, name, "norm.", parts[i]);
    }
    return value;
}
