/* model_output.h: the part of a model that gives its scores, or the vectors of one layer, tower or
 * field. Read-only once made. */
#pragma once

#include "trainer/graph/core/graph.h"
#include "trainer/graph/model.h"

/* It must stay in place. */
struct model_output {
    const struct graph *graph;
    size_t value;   /* NO_VALUE for the scores. */
    size_t columns; /* Of the value, or the count of heads. */
    bool is_needed[GRAPH_OPS_MAX];
    struct graph field_graph; /* A field may have no op of its own in the model's. */
};

/* `name` is NULL for the scores. A layer comes before a field of its name. If there is neither,
 * it is STATUS_INVALID. model_output_fini is safe after a failure too. */
MUST_USE enum status model_output_init(struct model_output *output, const struct model *model,
                                       const char *name, struct error *err);
void model_output_fini(struct model_output *output);

bool model_output_reads_field(const struct model_output *output, size_t field);
/* Whether it reads the field's entries one by one. */
bool model_output_reads_entries(const struct model_output *output, size_t field);
bool model_output_reads_dense(const struct model_output *output, size_t column);
