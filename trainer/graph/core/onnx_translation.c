#include "trainer/graph/core/onnx_translation.h"

const char *onnx_op_input(const struct onnx_translation *translation, const struct op *op,
                          size_t side)
{
    return translation->values[op->inputs[side]];
}

const char *onnx_zeros(const struct onnx_translation *translation)
{
    struct onnx *onnx = translation->onnx;
    const char *column = onnx_slice(onnx, translation->matrix, 0, 1);
    return ONNX_OP(onnx, "ConstantOfShape", ONNX_OP(onnx, "Shape", column));
}

const char *onnx_parameters(const struct onnx_translation *translation, size_t offset, size_t count)
{
    return onnx_floats(translation->onnx, translation->dense + offset, count);
}

const char *onnx_by_row(const struct onnx_translation *translation, const struct op *op,
                        const char *matrix, size_t columns)
{
    struct onnx *onnx = translation->onnx;
    const char *shape = ONNX_OP(onnx, "Shape", translation->fields[op->first_field].mask);
    return ONNX_OP(onnx, "Reshape", matrix,
                   ONNX_OP(onnx, "Mul", shape, ONNX_INTEGERS(onnx, 1, 1, (int64_t)columns)));
}

const char *onnx_as_matrix(struct onnx *onnx, const char *tensor, size_t columns)
{
    return ONNX_OP(onnx, "Reshape", tensor, ONNX_INTEGERS(onnx, -1, (int64_t)columns));
}

const char *onnx_masked_softmax(struct onnx *onnx, const char *scores, const char *mask,
                                int64_t axis)
{
    const char *counts = ONNX_OP(onnx, "Greater", mask, onnx_float(onnx, 0));
    const char *kept = ONNX_OP(onnx, "Where", counts, scores, onnx_float(onnx, -1e30F));
    struct onnx_node softmax = {
        .op = "Softmax", .inputs = ONNX_INPUTS(kept), .attributes = {{"axis", {axis}, 0}}};
    return ONNX_OP(onnx, "Mul", onnx_node(onnx, &softmax), mask);
}
