/* features.h: what a row of this job holds. The data side fills batches by it, and the model is
 * built from it. Read-only once made. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In retrieval, what an input tells of. A cross may tell of both. */
enum {
    TELLS_OF_ITEM = 1, /* It is the item's id, or is in model.item, or a cross there has it. */
    TELLS_OF_QUERY = 2
};

struct feature_field {
    const char *name;
    size_t table;                      /* Which of the job's tables holds its rows. */
    size_t max_length;                 /* A row has at most so many entries; 0 for no limit. */
    const struct feature_field *query; /* If set, the field is pooled by attention to this one. */
    unsigned tells_of;
};

struct feature_table {
    const char *name; /* Letters, digits and '_': it names a folder in checkpoints. */
    size_t dim;       /* Of the embedding, without any linear weight. */
    bool is_count;    /* Its one float is the sum, over the steps, of the id's share of the rows. */
};

/* The model has a head for each. */
struct feature_label {
    const char *name;
    bool regression;
    double weight;        /* Of its loss. */
    double bias;          /* Is added to the first value of the head's bias. */
    double center, scale; /* Regression: the score is center + scale * the head's output. */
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
    const struct feature_label *labels;
    size_t label_count; /* 0 in retrieval. */
    /* In retrieval `&fields[field_count]`, and otherwise NULL. It is no input, and is not counted:
     * its one entry in each row stands for the row's item, in the last table, of counts. */
    const struct feature_field *item_field;
};

/* The fields that a batch has. */
static inline size_t features_batch_fields(const struct features *features)
{
    return features->field_count + (features->item_field != NULL);
}

/* The first so many tables are those that scoring reads. */
static inline size_t features_scoring_tables(const struct features *features)
{
    return features->table_count - (features->item_field != NULL);
}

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
