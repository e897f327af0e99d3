/* census.h: reads a whole dataset as training would, and counts what it holds. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/infer/unseen.h"

/* Counts distinct ids in bounded memory: past a limit it keeps only those whose hash starts with
 * `level` zero bits, and scales up. */
struct census_field {
    uint64_t empty_rows;
    uint64_t *hashes; /* [places], open addressing; 0 is free. */
    size_t places, kept;
    size_t next_in_space; /* The fields that share their ids form a ring. */
    bool has_missing;
    bool has_zero; /* The one hash that cannot be stored. */
    int level;     /* 0 while the count is exact. */
};

struct census_column {
    float lowest, highest; /* After the transform. */
    uint64_t zero_rows;    /* Missing values are among them. */
};

struct census_label {
    uint64_t rows; /* That have it. */
    double sum;
};

struct census {
    const struct features *features;
    uint64_t rows, skipped_rows;
    struct census_label labels[JOB_LABELS_MAX];
    struct census_column *columns; /* [dense_count] */
    struct census_field *fields;   /* [field_count] */
    size_t field_count;
};

/* With `trained`, it also counts in `unseen` the values that that census lacks; else both are NULL.
 * Ends with STATUS_CANCELLED once `*stop` is set. Call census_fini whatever the result. */
MUST_USE enum status census_take(struct census *census, const struct dataset *dataset,
                                 const struct features *features, const struct census *trained,
                                 struct unseen *unseen, const _Atomic bool *stop,
                                 struct error *err);
void census_fini(struct census *census);

/* Less the empty value. */
uint64_t census_distinct(const struct census_field *field);
/* Whether any field of the same space has had the id. */
enum id_state census_find(const struct census *census, size_t field, uint64_t id);
