/* preset.h: the built-in models, as graphs. */
#pragma once

#include "trainer/graph/blocks.h"
#include "trainer/job/job.h"

/* Adds the model's ops to an empty graph, which keeps any failure. */
void preset_expand(const struct job_model *settings, struct graph *graph);
/* The layer that gives a label's logit. */
struct layer_name preset_output_name(const struct features *features, size_t label);
