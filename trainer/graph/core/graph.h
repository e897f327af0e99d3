/* graph.h: a model's forward pass as a flat list of ops. ops/ops.h has the ops. One thread builds a
 * graph.
 *
 * Each op yields one value, a matrix known by the op's index, and reads only values before it. A
 * value has a row for each of the batch's rows, or for each of the batch's entries of one field.
 * The last ops are the losses, one for each of the model's heads. */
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

#define NO_VALUE SIZE_MAX

struct op {
    const struct op_type *type;
    size_t inputs[OP_INPUTS_MAX];
    size_t input_count;
    size_t columns;
    size_t entries_of; /* 0 for the batch's rows; otherwise the field's number, plus 1. */
    /* What its forward pass keeps for the backward one: floats for each row, and floats in all. */
    size_t saved_columns, saved_floats;

    size_t first_field, field_count; /* The fields that it reads, or whose entries it groups. */
    size_t first_dense, dense_count; /* The features' dense columns that it reads. */
    size_t first_column;             /* Among the batch's dense inputs, or in its first input. */
    size_t dim;                      /* The columns of one vector, or of one head. */
    size_t head;                     /* Of a loss. */
    /* Offsets in the dense parameters. An affine op has weights[input's columns][columns] and
     * bias[columns]. A norm has its scale and shift there, each [columns]. */
    size_t weights, bias;
    size_t statistics; /* Norm: the running mean[columns], and then variance[columns]. */
    size_t variable_count;
    float amount, epsilon; /* As its kernel describes. */
    bool no_bias, relu, centers;
    bool is_embedding; /* Of its fields, for which the weights that read it are named. */
};

struct graph_variable {
    char *name;
    size_t offset, rows, columns;
    float init_center, init_range; /* Starts uniform in init_center ± init_range. */
    bool is_statistic;
};

/* Is added to one parameter's first value. */
struct graph_shift {
    size_t offset;
    float amount;
};

/* A value that users may ask for. */
struct graph_output {
    char *name;
    size_t value;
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
    struct buffer variables; /* Of struct graph_variable, in the order of their ops. */
    struct buffer shifts;    /* Of struct graph_shift. */
    struct buffer outputs;   /* Of struct graph_output. */
    struct buffer frozen;    /* Of struct frozen_field. */
    size_t head_count;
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
/* An op of all zeros once the graph has failed. Valid until the next is added. */
const struct op *graph_op(const struct graph *graph, size_t value);
size_t graph_columns(const struct graph *graph, size_t value);

/* Returns the op's value. Unless its type changes rows, it gets those of its inputs. */
size_t graph_append(struct graph *graph, struct op op);
/* Gives the last op a variable called LAYER.ROLEDETAIL, at the next free offset of its kind. */
void graph_add_variable(struct graph *graph, struct graph_variable variable, const char *layer,
                        const char *role, const char *detail);

/* A later value takes the name from an earlier one. */
void graph_name(struct graph *graph, size_t value, const char *name);
/* NO_VALUE if there is none of that name. */
size_t graph_find(const struct graph *graph, const char *name);
/* Sets is_needed[each op] to whether `value` depends on it; with NO_VALUE, whether a head does. */
void graph_find_needed(const struct graph *graph, size_t value, bool *is_needed);
