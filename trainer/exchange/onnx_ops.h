/* onnx_ops.h: a model's graph, op by op, as ONNX nodes that end in the output "score". */
#pragma once

#include "trainer/exchange/onnx_writer.h"
#include "trainer/graph/model.h"

struct onnx_inputs {
    const char *matrix;   /* [rows][the dense columns, and then the fields' rows] */
    size_t *field_starts; /* [field_count]: each one's first column. Release it with free(). */
};

MUST_USE enum status onnx_ops_add(struct onnx *onnx, const struct job *job,
                                  const struct model *model, const float *dense,
                                  const struct onnx_inputs *inputs, struct error *err);
