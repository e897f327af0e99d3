/* onnx_signature.h: which inputs an ONNX export has, for those who write it and those who feed it.
 */
#pragma once

#include "trainer/graph/model_output.h"

/* Whether the export of `output` has the input "dense", and whether it takes the field. */
bool onnx_takes_dense(const struct model_output *output);
bool onnx_takes_field(const struct model_output *output, size_t field);
/* Whether a list has the input FIELD.count, beside FIELD.ids and FIELD.values. */
bool onnx_field_has_count(const struct model_output *output, size_t field);
