/* survey.h: what the first rows of a job's training data hold, column by column or slot by slot. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/data/infer/valued_features.h"
#include "trainer/job/job.h"

struct survey_column {
    const char *name;
    bool has_text;     /* A value that is neither a number nor missing. */
    bool has_fraction; /* A number that is not whole; in a line format, that is not an id. */
    bool is_target;    /* The label, the weight, or a column that cannot be an input. */
    bool is_list;      /* So its file says. */
    bool is_late;      /* An input with no value in the first rows. */
    bool has_namesake; /* Another column's name matches its own. */
    /* Of a column: its first text, and its cells that are or resemble a decimal fraction. */
    const char *first_text;
    size_t fraction_likes;
    /* Of a column: its cells that are not missing, and those of them that are lists in brackets. */
    size_t values, lists, empty_lists;
    /* Its cells that are lists of numbers and have `vector_size` of them, as the first had. */
    size_t vectors, vector_size;
    bool has_vector_fractions;
    size_t values_max; /* In one row. */
    size_t values_in_row;
};

/* Starts as {0}. */
struct survey {
    struct survey_column *columns; /* In order of first appearance. */
    size_t count;
    size_t rows;
    struct buffer qualified; /* Of const char *: each namespace^name whose name data.dense has. */
    struct valued_features valued; /* Of a format with values. */
    struct buffer storage;
    struct arena arena;
};

struct survey_filter {
    bool (*takes)(const void *context, const struct survey_column *column);
    const void *context;
};

struct survey_request {
    const struct job *job;
    size_t rows_max;
    struct survey_filter inputs; /* The columns that the model may use. */
    bool reads_on;               /* For the inputs that have no value in those rows. */
};

static inline bool survey_lacks(const struct survey_column *column, struct survey_filter inputs)
{
    return column->values == 0 && inputs.takes(inputs.context, column);
}

/* Whether the job has columns, in files that every trainer finds alike and can read again. */
bool survey_may_read_on(const struct job *job);
/* Reads up to `rows_max` rows of the first training file that has any. */
MUST_USE enum status survey_read(struct survey *survey, const struct survey_request *request,
                                 struct error *err);
void survey_fini(struct survey *survey);
