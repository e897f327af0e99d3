#include "trainer/exchange/onnx_ops.h"

#include <stdlib.h>

enum status onnx_ops_add(struct onnx *onnx, const struct model_output *output, const float *dense,
                         const struct onnx_inputs *inputs, struct error *err)
{
    const struct graph *graph = output->graph;
    const char **values = (const char **)calloc(graph_op_count(graph), sizeof *values);
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct onnx_translation translation = {onnx,           graph, inputs->matrix,
                                           inputs->fields, dense, values};
    const char *scores = NULL;
    for (size_t i = 0; i < graph_op_count(graph); i++) {
        const struct op *op = graph_op(graph, i);
        if (!output->is_needed[i] || op->columns == 0) {
            continue;
        }
        values[i] = op->type->to_onnx(&translation, op);
        if (op->relu) {
            values[i] = ONNX_OP(onnx, "Relu", values[i]);
        }
        if (op->type->is_loss) {
            scores = scores == NULL ? values[i] : onnx_concat(onnx, ONNX_INPUTS(scores, values[i]));
        }
    }
    bool is_vector = output->value != NO_VALUE;
    const char *result = is_vector ? values[output->value] : scores;
    free((void *)values);
    size_t columns = is_vector || output->columns > 1 ? output->columns : 0;
    if (columns == 0) {
        result = ONNX_OP(onnx, "Squeeze", result, ONNX_INTEGERS(onnx, 1));
    }
    struct onnx_node named = {
        .op = "Identity", .inputs = ONNX_INPUTS(result), .output = is_vector ? "vector" : "score"};
    onnx_output(onnx, onnx_node(onnx, &named), columns);
    return STATUS_OK;
}
