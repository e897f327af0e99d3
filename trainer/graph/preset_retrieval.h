/* preset_retrieval.h: the presets with two towers, whose values they name "query" and "item". */
#pragma once

#include "trainer/graph/core/graph.h"
#include "trainer/job/job.h"

void preset_two_tower(const struct job_model *settings, struct graph *graph);
void preset_sasrec(const struct job_model *settings, struct graph *graph);
