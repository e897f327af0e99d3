/* blocks.h: runs of ops that the presets and model.layers share. Each returns its last value. */
#pragma once

#include "trainer/graph/ops/ops.h"
#include "trainer/job/job.h"

struct layer_name {
    char text[256];
};

__attribute__((format(printf, 1, 2))) struct layer_name layer_name(const char *format, ...);

/* The two side by side. `left` may be NO_VALUE. */
size_t block_join(struct graph *graph, size_t left, size_t right);
/* The fields' embeddings side by side, each pooled as the field says. */
size_t block_embeddings(struct graph *graph, size_t first_field, size_t field_count);
/* ReLU layers called STEM1, STEM2, ..., with the job's batch norm and dropout. */
size_t block_hidden(struct graph *graph, size_t value, const char *stem,
                    struct conf_integers widths, const struct job_model *settings);
/* graph_attend between the layers NAME-query and NAME-keys, and then the layer NAME. */
size_t block_attention(struct graph *graph, size_t queries, size_t entries, size_t heads,
                       const char *name);
