/* sample.h: made-up features, a batch and parameters, for the tests of models. */
#pragma once

#include "trainer/graph/compiled_program.h"

enum {
    SAMPLE_FIELDS_MAX = 6,
    SAMPLE_DENSE_MAX = 20,
    SAMPLE_TABLES_MAX = 3,
    SAMPLE_LABELS_MAX = 3,
    SAMPLE_ROWS_MAX = 300,
    SAMPLE_IDS = 7, /* In each table; few, so that they repeat. */
    SAMPLE_ENTRIES_MAX = 3 * SAMPLE_ROWS_MAX
};

struct sample_shape {
    size_t rows, dense, fields;
    size_t dims[SAMPLE_TABLES_MAX]; /* One table for each that is not 0; fields take turns. */
    bool ragged; /* Rows have weights, and fields have offsets, values, both or neither. */
};

struct sample {
    struct features features;
    struct job job;
    struct batch batch;
    struct model *model;
    struct compiled_program *program; /* Of two places on the CPU, or of one GPU. */
    struct program_input input;
    float *rows[SAMPLE_TABLES_MAX];
    float *dense;

    /* What the above point into. */
    struct feature_field feature_fields[SAMPLE_FIELDS_MAX];
    struct feature_table feature_tables[SAMPLE_TABLES_MAX];
    struct feature_label heads[SAMPLE_LABELS_MAX];
    struct batch_field fields[SAMPLE_FIELDS_MAX];
    struct batch_table tables[SAMPLE_TABLES_MAX];
    uint32_t offsets[SAMPLE_FIELDS_MAX][SAMPLE_ROWS_MAX + 1];
    uint32_t slots[SAMPLE_FIELDS_MAX][SAMPLE_ENTRIES_MAX];
    float values[SAMPLE_FIELDS_MAX][SAMPLE_ENTRIES_MAX];
    float labels[SAMPLE_ROWS_MAX * SAMPLE_LABELS_MAX], weights[SAMPLE_ROWS_MAX];
    float columns[SAMPLE_ROWS_MAX * SAMPLE_DENSE_MAX];
    uint64_t draws;
};

/* Fills the features and the batch. The same shape gives the same numbers. */
struct sample *sample_create(const struct sample_shape *shape);
void sample_destroy(struct sample *sample);

/* Sets job.model. `hidden` ends with a 0 and must outlive the sample. */
void sample_choose(struct sample *sample, enum model_type type, const uint64_t *hidden);
/* Gives it three labels, of which one is a number and one is often missing. */
void sample_add_labels(struct sample *sample);
/* In place of its label, gives it an item field. The first field is the query's history,
 * and the second the item's id. */
void sample_add_items(struct sample *sample);
/* Compiles `graph`, or the job's preset if that is NULL, and draws parameters for it. */
void sample_compile(struct sample *sample, struct graph *graph);

/* Both halves of a training pass. */
MUST_USE enum status train_at_once(struct compiled_program *program, size_t place,
                                   const struct program_input *input, struct program_output *output,
                                   struct error *err);
/* Both run on place 0. */
struct program_output sample_train(struct sample *sample);
struct program_output sample_predict(struct sample *sample);

/* Fails the test if the model has no such variable. */
const struct model_variable *sample_variable(const struct model *model, const char *name);
