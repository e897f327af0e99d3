/* A weighted sum of a row's vectors: of experts by a gate, or of one vector by its weight. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static const char *mix_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    int64_t count = (int64_t)graph_columns(translation->graph, op->inputs[1]);
    const char *vectors = ONNX_OP(onnx, "Reshape", onnx_op_input(translation, op, 0),
                                  ONNX_INTEGERS(onnx, 0, count, (int64_t)op->columns));
    const char *weights =
        ONNX_OP(onnx, "Unsqueeze", onnx_op_input(translation, op, 1), ONNX_INTEGERS(onnx, 2));
    return onnx_sum(onnx, ONNX_OP(onnx, "Mul", vectors, weights), 1, false);
}

static const struct op_type op_mix = {.name = "mix",
                                      .columns = COLUMNS_FOLLOW,
                                      .adds_gradients = true,
                                      .forward = KERNEL_MIX,
                                      .backward = KERNEL_MIX_BACKWARD,
                                      .to_onnx = mix_to_onnx};

size_t graph_mix(struct graph *graph, size_t input, size_t weights)
{
    size_t columns = graph_columns(graph, input);
    size_t count = graph_columns(graph, weights);
    if (count == 0 || columns == 0 || columns % count != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "cannot cut %zu columns into a vector for each of %zu weights", columns,
                     count);
        return input;
    }
    return graph_append(graph, (struct op){.type = &op_mix,
                                           .inputs = {input, weights},
                                           .input_count = 2,
                                           .columns = columns / count});
}
