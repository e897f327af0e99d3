/* value_sample.h: a few of each field's values, as text and as ids, from a dataset's first rows.
 * Batches and models hold only ids, so messages get their examples here. One thread. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/data/dataset.h"

enum text_kind {
    TEXT_ASCII,
    TEXT_UTF8, /* And not all ASCII. */
    TEXT_NOT_UTF8,
    TEXT_KIND_COUNT
};

enum {
    SAMPLED_VALUES_MAX = 8
};

/* Distinct values, none of them the missing one. */
struct sampled_values {
    uint64_t ids[SAMPLED_VALUES_MAX];
    const char *texts[SAMPLED_VALUES_MAX]; /* Long ones are cut. */
    size_t count;
};

struct sampled_field {
    struct sampled_values kinds[TEXT_KIND_COUNT];
    size_t filled_rows; /* That have a value. */
    size_t last_row;    /* 1 + the last of those. */
};

/* Starts as {0}. */
struct value_sample {
    const struct features *features;
    size_t rows;
    struct sampled_field *fields; /* [field_count] */
    size_t *dense_filled_rows;    /* [dense_count]: those that are neither missing nor 0. */
    struct arena texts;
};

/* Take it before the dataset is read, since it may be a stream. Wrong data only makes the sample
 * shorter: it is for the real read to report. Call value_sample_fini whatever the result. */
MUST_USE enum status value_sample_take(struct value_sample *sample, const struct dataset *dataset,
                                       const struct features *features, struct error *err);
/* The same for the job's data.train. It has no rows if the files are gone, or are a stream. */
MUST_USE enum status value_sample_take_training(struct value_sample *sample, const struct job *job,
                                                const struct features *features, struct error *err);
void value_sample_fini(struct value_sample *sample);

enum text_kind text_kind_of(const char *text);
