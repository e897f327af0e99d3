/* onnx_ops.h: a model's graph, op by op, as ONNX nodes that end in the output "score" or "vector".
 */
#pragma once

#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/model_output.h"

/* As in struct onnx_translation. */
struct onnx_inputs {
    const char *matrix;
    struct onnx_field *fields; /* [field_count]. Release it with free(). */
};

MUST_USE enum status onnx_ops_add(struct onnx *onnx, const struct model_output *output,
                                  const float *dense, const struct onnx_inputs *inputs,
                                  struct error *err);
