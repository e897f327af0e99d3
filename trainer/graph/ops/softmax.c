/* The softmax of a row, or of a segment. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static const char *softmax_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = onnx_op_input(translation, op, 0);
    if (op->field_count == 0) {
        return ONNX_OP(onnx, "Softmax", x);
    }
    const char *mask = translation->fields[op->first_field].mask;
    return onnx_as_matrix(
        onnx, onnx_masked_softmax(onnx, onnx_by_row(translation, op, x, 1), mask, 1), 1);
}

static const struct op_type op_softmax = {.name = "softmax",
                                          .columns = COLUMNS_MIXED,
                                          .adds_gradients = true,
                                          .forward = KERNEL_SOFTMAX,
                                          .backward = KERNEL_SOFTMAX_BACKWARD,
                                          .to_onnx = softmax_to_onnx};

size_t graph_softmax(struct graph *graph, size_t input)
{
    size_t columns = graph_columns(graph, input);
    return columns == 0 ? input
                        : graph_append(graph, (struct op){.type = &op_softmax,
                                                          .inputs = {input},
                                                          .input_count = 1,
                                                          .columns = columns});
}

size_t graph_segment_softmax(struct graph *graph, size_t input)
{
    const struct op *scores = graph_op(graph, input);
    if (scores->entries_of == 0 || scores->columns != 1) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "a softmax over entries needs one column of them");
    }
    return graph_append(graph, (struct op){.type = &op_softmax,
                                           .inputs = {input},
                                           .input_count = 1,
                                           .columns = 1,
                                           .first_field = scores->entries_of - 1,
                                           .field_count = 1});
}
