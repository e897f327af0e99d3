/* graph.h: a model's forward pass as a flat list of ops. One thread builds it.
 *
 * Each op yields one value, a matrix [the batch's rows][columns] known by the op's index, and
 * reads only values before it. The last value is the logit. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/features.h"

enum {
    OP_INPUTS_MAX = 2,
    /* Far above real use, and low enough that a product of two widths cannot overflow. */
    GRAPH_COLUMNS_MAX = 1 << 24,
    GRAPH_OPS_MAX = 4096,
    GRAPH_VARIABLES_MAX = 1 << 18
};

enum op_kind {
    OP_DENSE,
    OP_EMBED,
    OP_LINEAR,
    OP_CONCAT,
    OP_ADD,
    OP_PAIRS,
    OP_AFFINE,
    OP_MULTIPLY,
    OP_DOTS,
    OP_NORM,
    OP_DROPOUT
};

struct op {
    enum op_kind kind;
    size_t inputs[OP_INPUTS_MAX];
    size_t input_count;
    size_t columns;

    size_t first_field, field_count; /* Embed and linear. */
    size_t first_dense, dense_count; /* Dense: the features' columns, */
    size_t first_column;             /* and the first of their inputs in the batch. */
    size_t dim;                      /* Pairs and dots. */
    /* Offsets in the dense parameters. An affine op has weights[input's columns][columns] and
     * bias[columns]. A norm has its scale and shift there, each [columns]. */
    size_t weights, bias;
    size_t statistics; /* Norm: the running mean[columns], and then variance[columns]. */
    bool no_bias;      /* Affine. */
    bool relu;         /* Affine and norm. */
    float rate;        /* Dropout. */
};

struct graph_variable {
    char *name;
    size_t offset, rows, columns;
    float init_center, init_range; /* Starts uniform in init_center ± init_range. */
    bool is_statistic;
};

/* A field whose embeddings, of `dim` floats, do not learn. */
struct frozen_field {
    size_t field, dim;
};

/* Starts as {.features = ...}, which must outlive it. The first failure is kept in `status` and
 * later calls add nothing, so that a whole model needs one check at its end. */
struct graph {
    const struct features *features;
    struct buffer ops;       /* Of struct op. */
    struct buffer variables; /* Of struct graph_variable. */
    struct buffer frozen;    /* Of struct frozen_field. */
    size_t trained_floats, statistic_floats;
    enum status status;
    struct error error;
};

/* Keeps the graph's first failure. */
#define GRAPH_REFUSE(graph, code, ...)                                                             \
    do {                                                                                           \
        if ((graph)->status == STATUS_OK) {                                                        \
            (graph)->status = FAIL(&(graph)->error, (code), __VA_ARGS__);                          \
        }                                                                                          \
    } while (0)

/* Call once, after the last op. It moves the running statistics behind the trained parameters. */
void graph_finish(struct graph *graph);
void graph_fini(struct graph *graph);

size_t graph_op_count(const struct graph *graph);
const struct op *graph_op(const struct graph *graph, size_t value);
/* 0 once the graph has failed. */
size_t graph_columns(const struct graph *graph, size_t value);

/* Each of the following adds one op and returns its value. */

/* The inputs of the dense columns: of all of them, or a run. */
size_t graph_dense(struct graph *graph);
size_t graph_dense_run(struct graph *graph, size_t first, size_t count);
/* The fields' embeddings side by side, each the sum over the field's entries. */
size_t graph_embed(struct graph *graph, size_t first_field, size_t field_count);
/* One column: the sum of the linear weights of the fields' entries. */
size_t graph_linear(struct graph *graph, size_t first_field, size_t field_count);
size_t graph_concat(struct graph *graph, size_t left, size_t right);
/* Both go element by element. */
size_t graph_add(struct graph *graph, size_t left, size_t right);
size_t graph_multiply(struct graph *graph, size_t left, size_t right);
/* One column: with `input` cut into vectors of `dim`, the sum of all pairs' dot products. */
size_t graph_pairs(struct graph *graph, size_t input, size_t dim);
/* The same dot products, a column for each: of vectors 1 and 0, 2 and 0, 2 and 1, 3 and 0, ... */
size_t graph_dots(struct graph *graph, size_t input, size_t dim);
/* In training, zeroes each element with probability `rate` and divides the rest by 1 - rate. In
 * scoring, a copy. Returns `input` if the rate is 0. */
size_t graph_dropout(struct graph *graph, size_t input, float rate);
/* Batch norm: (input - mean) / sqrt(max(variance, 0) + NORM_EPSILON) * scale + shift, then any
 * ReLU. Training takes each column's mean and variance from the batch, and scoring from the running
 * statistics. The variables are NAME.norm.scale, .shift, .mean and .variance. */
size_t graph_norm(struct graph *graph, size_t input, const char *name, bool relu);

struct graph_layer {
    const char *name; /* Starts the names of its variables. */
    size_t columns;
    bool relu;
    bool starts_at_zero; /* Otherwise uniform in ±1 / sqrt(the input's columns). */
    bool batch_norm;     /* A norm op follows, and takes over the bias and the ReLU. */
};

/* input * weights + bias. The weights that read a field or a dense column are a variable of their
 * own, NAME.sparse.FIELD or NAME.dense.COLUMN; the others are NAME.weight and NAME.bias. */
size_t graph_affine(struct graph *graph, size_t input, const struct graph_layer *layer);

/* Adds `amount` to the first value of a bias that goes straight into the logit. A graph with no
 * such bias gets one, LOGIT_BIAS_LAYER.bias, which becomes part of its logit. */
#define LOGIT_BIAS_LAYER "logit-offset"
void graph_shift_logit(struct graph *graph, float amount);
