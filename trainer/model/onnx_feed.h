/* onnx_feed.h: raw rows as the input tensors of an ONNX export, by the trainer's own parser. The
 * values stay raw, since the graph transforms and pools them. One thread at a time. */
#pragma once

#include "common/client/sherd.h"
#include "trainer/model/row_scorer.h"

/* Appends a struct sherd_tensor for each input to `tensors`, even if it then fails. Each one's name
 * and data are the caller's to free(). `layer` is NULL for the export of the scores. */
MUST_USE enum status onnx_feed_make(const struct setup *setup, const char *layer,
                                    struct row_source source, struct buffer *tensors,
                                    struct error *err);
