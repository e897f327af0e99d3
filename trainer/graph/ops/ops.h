/* ops.h: the ops. Each function adds to a graph, and returns the new value. */
#pragma once

#include "trainer/graph/core/graph.h"

/* ---- inputs.c ---- */

/* The inputs of the dense columns: of all of them, or a run. */
size_t graph_dense(struct graph *graph);
size_t graph_dense_run(struct graph *graph, size_t first, size_t count);
/* The fields' embeddings side by side, each the sum over the field's entries. */
size_t graph_embed(struct graph *graph, size_t first_field, size_t field_count);
/* A column for each label: the sum of the linear weights of the fields' entries. */
size_t graph_linear(struct graph *graph, size_t first_field, size_t field_count);
/* The same in one column, which all labels share. */
size_t graph_shared_linear(struct graph *graph, size_t first_field, size_t field_count);
/* A row for each of the field's entries: its embedding, whatever its value. */
size_t graph_gather(struct graph *graph, size_t field);

/* ---- elementwise.c ---- */

size_t graph_concat(struct graph *graph, size_t left, size_t right);
size_t graph_slice(struct graph *graph, size_t input, size_t first_column, size_t columns);
size_t graph_add(struct graph *graph, size_t left, size_t right);
size_t graph_multiply(struct graph *graph, size_t left, size_t right);
/* In training, zeroes each element with probability `rate` and divides the rest by 1 - rate. In
 * scoring, a copy. Returns `input` if the rate is 0. */
size_t graph_dropout(struct graph *graph, size_t input, float rate);
size_t graph_sigmoid(struct graph *graph, size_t input);

/* ---- affine.c, batch_norm.c and normalize.c ---- */

struct graph_layer {
    const char *name; /* Names its value, and starts the names of its variables. */
    size_t columns;
    bool relu;
    bool no_bias;
    bool starts_at_zero; /* Otherwise uniform in ±1 / sqrt(the input's columns). */
    bool batch_norm;     /* A norm op follows, and takes over the bias and the ReLU. */
};

/* input * weights + bias. The weights that read a field or a dense column are a variable of their
 * own, NAME.sparse.FIELD or NAME.dense.COLUMN; the others are NAME.weight and NAME.bias. */
size_t graph_affine(struct graph *graph, size_t input, const struct graph_layer *layer);
/* Batch norm: (input - mean) / sqrt(max(variance, 0) + NORM_EPSILON) * scale + shift, then any
 * ReLU. Training takes each column's mean and variance from the batch, and scoring from the running
 * statistics. The variables are NAME.norm.scale, .shift, .mean and .variance. */
size_t graph_norm(struct graph *graph, size_t input, const char *name, bool relu);
/* Each row less its mean, over sqrt(its variance + NORM_EPSILON). It has no parameters. */
size_t graph_layer_norm(struct graph *graph, size_t input);
/* The same with a larger epsilon, which leaves a short row short. */
size_t graph_soft_layer_norm(struct graph *graph, size_t input, float epsilon);
/* Each row, scaled to the given length. */
size_t graph_normalize(struct graph *graph, size_t input, float length);

/* ---- pairs.c and mix.c ---- */

/* One column: with `input` cut into vectors of `dim`, the sum of all pairs' dot products. */
size_t graph_pairs(struct graph *graph, size_t input, size_t dim);
/* The same dot products, a column for each: of vectors 1 and 0, 2 and 0, 2 and 1, 3 and 0, ... */
size_t graph_dots(struct graph *graph, size_t input, size_t dim);
/* With `input` cut into a vector for each column of `weights`, their weighted sum. */
size_t graph_mix(struct graph *graph, size_t input, size_t weights);

/* ---- softmax.c, segments.c, positions.c and attention.c. A segment is one row's entries. ---- */

/* Along each row. */
size_t graph_softmax(struct graph *graph, size_t input);
/* Down each segment of one column. */
size_t graph_segment_softmax(struct graph *graph, size_t input);
/* Gives each entry of the field its row of `input`. */
size_t graph_broadcast(struct graph *graph, size_t input, size_t field);
/* Both give a row for each segment, which is 0 for an empty one. */
size_t graph_segment_sum(struct graph *graph, size_t input);
size_t graph_segment_last(struct graph *graph, size_t input);
/* Gives each entry of the field a row of NAME.positions: the last entry of a segment row 0, the one
 * before it row 1, and so on. */
size_t graph_positions(struct graph *graph, size_t field, size_t columns, const char *name);
/* Scaled dot-product attention. `keys` has each entry's key, and then its value. A query for each
 * row reads its whole segment, and a query for each entry reads up to that entry. */
size_t graph_attend(struct graph *graph, size_t queries, size_t keys, size_t heads);

/* ---- losses.c ---- */

/* Adds a head for each label, on that label's column of `logits`. */
void graph_label_losses(struct graph *graph, size_t logits);
/* Adds the head of retrieval. Its score is the dot product of a row's two vectors. Its loss is the
 * softmax over the batch's items, less the logarithm of each one's frequency, without other copies
 * of the row's own. */
void graph_match_loss(struct graph *graph, size_t queries, size_t items);

/* Those that other files must tell from the rest. */
extern const struct op_type op_dense, op_concat, op_add, op_dropout, op_affine, op_batch_norm;
