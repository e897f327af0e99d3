/* preset.h: the built-in models, as graphs. */
#pragma once

#include "trainer/graph/core/graph.h"
#include "trainer/job/job.h"

/* Adds the model's ops to an empty graph, which keeps any failure. */
void preset_expand(const struct job_model *settings, struct graph *graph);
