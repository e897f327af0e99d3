/* sherd_model.h: what libsherd's other calls need of a sherd_model. Any thread. */
#pragma once

#include "common/client/sherd.h"
#include "trainer/model/model_reader.h"
#include "trainer/model/row_scorer.h"

const struct model_reader *sherd_model_reader(const sherd_model *model);

/* As row_scorer_run, on a scorer that no other thread is using. It gives the vectors of a named
 * output, or the scores if `layer` is NULL. `counts` has room for each field, or is NULL. */
MUST_USE enum status sherd_model_run_layer(sherd_model *model, const char *layer,
                                           struct row_source source, struct row_sink sink,
                                           struct sherd_field_counts *counts, struct error *err);
