/* model.h: a job's model as a graph of ops, and the parameters that it needs. Read-only once
 * made; any thread. */
#pragma once

#include "common/base/error.h"
#include "trainer/job/features.h"
#include "trainer/job/job.h"

#define STATISTIC_RATE 0.1

struct graph;
struct model;

/* The rows of one of the features' tables: the embedding, then any linear weights. */
struct model_table {
    size_t width;        /* Floats in a row. */
    size_t random_width; /* The first so many start uniform in ±init_range; the rest at 0. */
    float init_range;
};

/* A named run of the flat array of dense parameters, row-major. Checkpoints find it by name.
 * A weight matrix that reads the inputs has one variable for each field or column, so a model
 * with one more field still finds the others. */
struct model_variable {
    const char *name;
    size_t offset; /* In floats. */
    size_t rows, columns;
    /* A running mean of something that batches measure, which no optimizer touches. Its
     * "gradient" is the batch's weight times (its value less the batch's measurement), and each
     * update moves it STATISTIC_RATE of the way. Workers that do not wait for each other each take
     * a share of that step. */
    bool is_statistic;
};

struct model_parameters {
    const struct model_table *tables; /* [features.table_count] */
    const struct model_variable *variables;
    size_t variable_count;
    size_t dense_floats;   /* Of the flat array. Any gaps between variables hold zeros. */
    size_t trained_floats; /* The first so many. The running statistics follow. */
};

/* `features` must outlive the model. */
MUST_USE enum status model_create(const struct job *job, const struct features *features,
                                  struct model **out, struct error *err);
/* The model of a graph built by hand, which ends with the logits or names the two towers. Takes
 * over what `graph` holds, also when it fails. */
MUST_USE enum status model_from_graph(struct graph *graph, struct model **out, struct error *err);
void model_destroy(struct model *model);
/* Before it is compiled: keeps the field's embeddings from learning. Their linear weights still
 * learn. Freeze all the fields of a space, or none. */
MUST_USE enum status model_freeze(struct model *model, size_t field, struct error *err);

const struct model_parameters *model_parameters(const struct model *model);
const struct graph *model_graph(const struct model *model);

/* Writes the first values of dense[dense_floats]: a pure function of the seed and the graph. */
void model_first_values(const struct model *model, uint64_t seed, float *dense);

/* STATUS_INVALID, naming `what`, if so many floats exceed this machine's memory. Allocating them
 * might succeed all the same, and the kernel would then kill the process without a word. */
MUST_USE enum status model_check_memory(double floats, const char *what, struct error *err);
