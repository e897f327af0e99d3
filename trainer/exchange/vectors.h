/* vectors.h: what the readers of pretrained embeddings share. Each streams a file as rows for one
 * field. docs/exports.md lists the formats. A wrong file is STATUS_INVALID, with its path, any
 * line, and the cause. One thread at a time. */
#pragma once

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/pretrained.h"

struct vectors {
    /* Set by the caller. */
    const struct features *features;
    size_t field;
    const struct pretrained_field *source;
    size_t dim;        /* Of the embedding. */
    bool skips_export; /* An export's table is checked, but not read: the caller has it. */
    const _Atomic bool *stop;
    enum status (*take)(void *context, uint64_t id, const float *row, struct error *err);
    void *context;

    float *row; /* The embedding, and then each label's linear weight, which starts as 0. */
};

/* How many of an export's `count` linear weights the row takes. Each belongs to a label, so they
 * pass only from a model of one label to another. */
static inline size_t vectors_linear_taken(const struct vectors *vectors, size_t count)
{
    return count == 1 && vectors->features->label_count == 1;
}

/* Call records_fini afterwards, whatever the result. */
MUST_USE enum status vectors_open_lines(const struct vectors *vectors, const char *path,
                                        struct records *records, struct error *err);
/* The id that the field gives to a value. */
MUST_USE enum status vectors_id(const struct vectors *vectors, struct bytes value, uint64_t *id,
                                struct error *err);
/* Passes on `row`. */
MUST_USE enum status vectors_emit(const struct vectors *vectors, uint64_t id, struct error *err);
MUST_USE enum status vectors_check_dim(const struct vectors *vectors, uint64_t dim,
                                       struct error *err);
/* Whether one of sherd's exports is of a known version, and has rows that the field can reach. */
MUST_USE enum status vectors_check_export(const struct vectors *vectors, struct bytes version,
                                          struct bytes description, struct error *err);
const char *vectors_table_name(const struct vectors *vectors);
