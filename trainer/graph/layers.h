/* layers.h: a job's own `model.layers`, as a graph. */
#pragma once

#include "trainer/graph/core/graph.h"
#include "trainer/job/job.h"

/* Adds the layers' ops to an empty graph. A failure names the file, the line and the layer. */
MUST_USE enum status layers_expand(const struct job *job, struct graph *graph, struct error *err);
