/* onnx_inputs.h: the start of an ONNX graph: from its inputs to the dense columns, transformed, and
 * each field's pooled row. */
#pragma once

#include "trainer/exchange/onnx_ops.h"
#include "trainer/exchange/onnx_table.h"

/* Whether the export of `output` has the input "dense", and whether it takes the field. */
bool onnx_takes_dense(const struct model_output *output);
bool onnx_takes_field(const struct model_output *output, size_t field);
/* Whether a list has the input FIELD.count, beside FIELD.ids and FIELD.values. */
bool onnx_field_has_count(const struct model_output *output, size_t field);

/* `tables` has an entry for each of the features' tables. */
MUST_USE enum status onnx_inputs_add(struct onnx *onnx, const struct setup *setup,
                                     const struct model_output *output,
                                     const struct onnx_table *tables, struct onnx_inputs *out,
                                     struct error *err);
