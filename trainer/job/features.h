/* features.h: what a row of this job holds. The data side fills batches by it, and the model is
 * built from it. Read-only once made. */
#pragma once

#include <stddef.h>

struct feature_field {
    const char *name;
    size_t table; /* Which of the job's tables holds its rows. */
};

struct feature_table {
    const char *name; /* Letters, digits and '_': it names a folder in checkpoints. */
    size_t dim;       /* Of the embedding, without any linear weight. */
};

struct features {
    const char *const *dense_names;
    size_t dense_count;
    const struct feature_field *fields; /* The sparse ones. */
    size_t field_count;
    const struct feature_table *tables;
    size_t table_count;
    /* [dense_count + 1]: where each column's inputs start in a batch's row. NULL if each has one.
     */
    const size_t *dense_starts;
};

static inline size_t features_dense_start(const struct features *features, size_t column)
{
    return features->dense_starts == NULL ? column : features->dense_starts[column];
}

static inline size_t features_dense_inputs(const struct features *features, size_t column)
{
    return features_dense_start(features, column + 1) - features_dense_start(features, column);
}

/* The inputs of all dense columns together. */
static inline size_t features_dense_width(const struct features *features)
{
    return features_dense_start(features, features->dense_count);
}
