/* survey.h: what the first rows of a job's training data hold, column by column or slot by slot. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/job/job.h"

struct survey_column {
    const char *name;
    bool has_text;     /* A value that is neither a number nor missing. */
    bool has_fraction; /* A number that is not whole; in a line format, that is not an id. */
    bool is_target;    /* The label or the weight. */
    bool has_namesake; /* Another column's name matches its own. */
    /* Of a column: its first text, and its cells that are or resemble a decimal fraction. */
    const char *first_text;
    size_t fraction_likes;
    size_t values_max; /* In one row. */
    size_t values_in_row;
};

/* Starts as {0}. */
struct survey {
    struct survey_column *columns; /* In order of first appearance. */
    size_t count;
    size_t rows;
    struct buffer storage;
    struct arena arena;
};

/* Reads up to 10,000 rows of the first training file that has any. */
MUST_USE enum status survey_read(struct survey *survey, const struct job *job, struct error *err);
void survey_fini(struct survey *survey);
