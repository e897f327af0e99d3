/* export.h: the formats of `trainer export`, which docs/exports.md describes. Each streams the
 * rows, and its result appears at `path` whole or not at all. */
#pragma once

#include "trainer/model/model_reader.h"

MUST_USE enum status export_onnx(struct model_reader *reader, const char *path, struct error *err);
/* Just the vectors of a tower, a layer or a field. */
MUST_USE enum status export_onnx_layer(struct model_reader *reader, const char *layer,
                                       const char *path, struct error *err);
MUST_USE enum status export_safetensors(struct model_reader *reader, const char *path,
                                        struct error *err);
MUST_USE enum status export_text(struct model_reader *reader, const char *path, struct error *err);
MUST_USE enum status export_checkpoint(struct model_reader *reader, const char *path,
                                       struct error *err);
