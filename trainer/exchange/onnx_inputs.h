/* onnx_inputs.h: the start of an ONNX graph: from its inputs to the dense columns, transformed, and
 * each field's pooled row. */
#pragma once

#include "trainer/exchange/onnx_ops.h"
#include "trainer/exchange/onnx_table.h"

/* `tables` has an entry for each of the features' tables. */
MUST_USE enum status onnx_inputs_add(struct onnx *onnx, const struct setup *setup,
                                     const struct model_output *output,
                                     const struct onnx_table *tables, struct onnx_inputs *out,
                                     struct error *err);
