/* preview.h: the first rows of a dataset, with the text that each id came from. One thread. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/column_layout.h"

struct preview_value {
    size_t field;
    const char *text; /* For a bucket, the number and which bucket it is in. */
    float value;
    uint64_t id;
};

/* Valid during the visit. */
struct preview_row {
    const struct layout *layout;
    const struct cells *cells; /* Unused in a line format. */
    const char *path;
    uint64_t line;
    const float *labels; /* [label_count] */
    float weight;
    const float *dense;                 /* [dense_count], before the transform. */
    const struct preview_value *values; /* In the order read. Crosses have none. */
    size_t value_count;
    bool is_last; /* A limit is reached, though the file may have more rows. */
};

typedef enum status (*preview_visitor)(void *context, const struct preview_row *row,
                                       struct error *err);

/* Visits up to `rows_max` rows of the first file, and passes over wrong ones. If the dataset has no
 * labels, each is 0. */
MUST_USE enum status preview_visit(const struct dataset *dataset, const struct features *features,
                                   size_t rows_max, preview_visitor visit, void *context,
                                   struct error *err);
