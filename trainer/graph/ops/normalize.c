/* Layer norm, and scaling a row to a length. The first is the second, of a centered row. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>

#define LENGTH_EPSILON 1e-12F

static const char *normalize_to_onnx(const struct onnx_translation *translation,
                                     const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = onnx_op_input(translation, op, 0);
    if (op->centers) {
        const char *sum = onnx_sum(onnx, x, 1, true);
        x = ONNX_OP(onnx, "Sub", x,
                    ONNX_OP(onnx, "Div", sum, onnx_float(onnx, (float)op->columns)));
    }
    const char *squares = onnx_sum(onnx, ONNX_OP(onnx, "Mul", x, x), 1, true);
    const char *length =
        ONNX_OP(onnx, "Sqrt", ONNX_OP(onnx, "Add", squares, onnx_float(onnx, op->epsilon)));
    return ONNX_OP(onnx, "Mul", x, ONNX_OP(onnx, "Div", onnx_float(onnx, op->amount), length));
}

static const struct op_type op_normalize = {.name = "normalize",
                                            .columns = COLUMNS_MIXED,
                                            .adds_gradients = true,
                                            .forward = KERNEL_NORMALIZE,
                                            .backward = KERNEL_NORMALIZE_BACKWARD,
                                            .to_onnx = normalize_to_onnx};

static size_t normalize(struct graph *graph, size_t input, float length, float epsilon,
                        bool centers)
{
    struct op op = {.type = &op_normalize,
                    .inputs = {input},
                    .input_count = 1,
                    .columns = graph_columns(graph, input),
                    .saved_columns = 1,
                    .amount = length,
                    .epsilon = epsilon,
                    .centers = centers};
    return op.columns == 0 ? input : graph_append(graph, op);
}

size_t graph_layer_norm(struct graph *graph, size_t input)
{
    return graph_soft_layer_norm(graph, input, NORM_EPSILON);
}

size_t graph_soft_layer_norm(struct graph *graph, size_t input, float epsilon)
{
    float columns = (float)graph_columns(graph, input);
    return normalize(graph, input, sqrtf(columns), columns * epsilon, true);
}

size_t graph_normalize(struct graph *graph, size_t input, float length)
{
    return normalize(graph, input, length, LENGTH_EPSILON, false);
}
