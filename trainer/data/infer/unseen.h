/* unseen.h: counts each field's values that a model has never seen. A value counts as often as it
 * occurs, and the missing value is one like any other. One thread at a time for each object. */
#pragma once

#include "common/base/memory.h"
#include "common/table/schema.h"
#include "trainer/job/batch.h"
#include "trainer/job/features.h"

/* What is known of an id, in a uint8_t. */
enum id_state {
    ID_SEEN = 0,
    ID_UNSEEN,
    ID_UNKNOWN /* Left out of a sample of the ids. */
};

struct unseen_field {
    uint64_t missing, missing_unseen;
    uint64_t values, values_unseen, values_unknown; /* All but the missing ones. */
};

struct unseen {
    const struct features *features;
    uint64_t rows;
    struct unseen_field *fields; /* [field_count] */
    bool *dense_is_filled;       /* [dense_count]: some row has a number other than 0. */
    struct buffer states;
    size_t *table_starts; /* [table_count], in `states`. */
};

/* unseen_fini is safe after a failure, and on zeroed memory. */
MUST_USE enum status unseen_init(struct unseen *unseen, const struct features *features,
                                 struct error *err);
void unseen_fini(struct unseen *unseen);

/* A batch is counted in three steps: start it, set an id_state for each id of each of its tables,
 * and add it. */
MUST_USE enum status unseen_start(struct unseen *unseen, const struct batch *batch,
                                  struct error *err);
uint8_t *unseen_states(const struct unseen *unseen, size_t table);
/* Sets the states of rows that were read as READ_MARKED, and makes each mark 0. */
void unseen_take_marks(const struct rows *rows, size_t width, uint8_t *states);
void unseen_add(struct unseen *unseen, const struct batch *batch);

void unseen_merge(struct unseen *total, const struct unseen *part);

/* The id of the field's missing value. False if its ids are read as numbers: it then has none. */
bool unseen_find_missing_id(const struct features *features, size_t field, uint64_t *id);

/* From 0 to 1; NAN if the field has no entries. */
double unseen_share(const struct unseen_field *field);

/* Appends each field's share and name, in a form that outlives the features. */
void unseen_list(const struct unseen *unseen, struct buffer *list);
/* Reads one field and moves `list` past it. False at the end. */
bool unseen_list_next(struct bytes *list, const char **name, double *share);
