/* The dot products among a row's vectors. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static size_t vector_count(const struct onnx_translation *translation, const struct op *op)
{
    return graph_columns(translation->graph, op->inputs[0]) / op->dim;
}

/* [rows][vectors][dim] */
static const char *vectors_of(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *shape =
        ONNX_INTEGERS(onnx, 0, (int64_t)vector_count(translation, op), (int64_t)op->dim);
    return ONNX_OP(onnx, "Reshape", onnx_op_input(translation, op, 0), shape);
}

/* Half of (the square of the sum, less the sum of the squares). */
static const char *pairs_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    if (vector_count(translation, op) == 0) {
        return onnx_zeros(translation);
    }
    struct onnx *onnx = translation->onnx;
    const char *x = vectors_of(translation, op);
    const char *sum = onnx_sum(onnx, x, 1, false);
    const char *squares = onnx_sum(onnx, ONNX_OP(onnx, "Mul", x, x), 1, false);
    const char *difference = ONNX_OP(onnx, "Sub", ONNX_OP(onnx, "Mul", sum, sum), squares);
    return ONNX_OP(onnx, "Mul", onnx_sum(onnx, difference, 1, true), onnx_float(onnx, 0.5F));
}

/* Of all the dot products, those below the diagonal. */
static const char *dots_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = vectors_of(translation, op);
    const char *all = ONNX_OP(onnx, "MatMul", x, onnx_transpose(onnx, x));
    size_t count = vector_count(translation, op);
    struct buffer columns = {0};
    for (size_t i = 1; i < count; i++) {
        onnx_add_run(&columns, i * count, i);
    }
    return onnx_columns(onnx, ONNX_OP(onnx, "Flatten", all), &columns);
}

static const struct op_type op_pairs = {.name = "pairs",
                                        .columns = COLUMNS_PAIRS_SUMMED,
                                        .gradient = GRADIENT_IF_INPUTS,
                                        .forward = KERNEL_PAIRS,
                                        .backward = KERNEL_PAIRS_BACKWARD,
                                        .to_onnx = pairs_to_onnx};

static const struct op_type op_dots = {.name = "dots",
                                       .columns = COLUMNS_OF_PAIRS,
                                       .gradient = GRADIENT_IF_INPUTS,
                                       .forward = KERNEL_DOTS,
                                       .backward = KERNEL_DOTS_BACKWARD,
                                       .to_onnx = dots_to_onnx};

static size_t count_vectors(struct graph *graph, size_t input, size_t dim)
{
    size_t columns = graph_columns(graph, input);
    if (dim == 0 || columns % dim != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot cut %zu columns into vectors of %zu", columns,
                     dim);
        return 0;
    }
    return columns / dim;
}

size_t graph_pairs(struct graph *graph, size_t input, size_t dim)
{
    count_vectors(graph, input, dim);
    struct op op = {.type = &op_pairs, .inputs = {input}, .input_count = 1, .columns = 1};
    op.dim = dim;
    return graph_append(graph, op);
}

size_t graph_dots(struct graph *graph, size_t input, size_t dim)
{
    size_t vectors = count_vectors(graph, input, dim);
    if (vectors < 2) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "dot products need at least 2 vectors, not %zu",
                     vectors);
    }
    struct op op = {.type = &op_dots, .inputs = {input}, .input_count = 1, .dim = dim};
    op.columns = vectors * (vectors - 1) / 2;
    return graph_append(graph, op);
}
