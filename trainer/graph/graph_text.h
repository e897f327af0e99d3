/* graph_text.h: a model's graph and a program's time per op, as text. Check `out->failed`. */
#pragma once

#include "trainer/graph/compiled_program.h"

/* Appends the forward graph as Graphviz DOT. Needs no device; any thread. */
void report_graph(const struct model *model, struct buffer *out);

/* The rest may be called only while no place is running. */

/* From now on, training steps time each kernel call: by the clock on a CPU, by events on a GPU. */
MUST_USE enum status report_start_timing(struct compiled_program *program, struct error *err);
/* The time that a place has spent in kernels since then. */
double report_busy_seconds(const struct compiled_program *program, size_t place);
/* Appends a line for each call of a training step, with its time summed over the places. */
void report_times(const struct compiled_program *program, struct buffer *out);
