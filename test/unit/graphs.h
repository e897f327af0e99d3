/* graphs.h: small graphs that between them use every op in every role. */
#pragma once

#include "trainer/graph/ops/ops.h"

/* Each needs 3 dense columns, and 4 fields whose dim is 3. */
extern void (*const graph_builders[])(struct graph *);
extern const int graph_builder_count;

/* Compiled presets with several labels, with attention, and with towers. The last is a sasrec. */
struct sample *sample_of_case(int number, size_t rows);
extern const int sample_case_count;
