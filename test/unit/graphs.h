/* graphs.h: small graphs that between them use every op in every role. */
#pragma once

#include "trainer/graph/graph.h"

/* Each needs 3 dense columns, and 4 fields whose dim is 3. */
extern void (*const graph_builders[])(struct graph *);
extern const int graph_builder_count;
