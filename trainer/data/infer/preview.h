/* preview.h: the first rows of a dataset, with the text that each id came from. One thread. */
#pragma once

#include "trainer/data/dataset.h"

enum {
    PREVIEW_QUICK_ROWS = 500 /* So few that a run is not held up. */
};

struct preview_value {
    size_t field;
    const char *text; /* For a bucket, the number and which bucket it is in. */
    float value;
};

/* Valid during the visit. */
struct preview_row {
    const char *path;
    uint64_t line;
    float label, weight;
    const float *dense;                 /* [dense_count], before the transform. */
    const struct bytes *dense_cells;    /* [dense_count]; NULL unless the file is TSV or CSV. */
    const struct preview_value *values; /* In the order read. Crosses have none. */
    size_t value_count;
};

typedef enum status (*preview_visitor)(void *context, const struct preview_row *row,
                                       struct error *err);

/* Visits up to `rows_max` rows of the first file, and passes over wrong ones. The dataset must have
 * labels. */
MUST_USE enum status preview_visit(const struct dataset *dataset, const struct features *features,
                                   size_t rows_max, preview_visitor visit, void *context,
                                   struct error *err);

/* Logs a warning for each field with values that look like one category spelled in two ways,
 * for each dense column whose decimal marks look like thousands separators, and for slots or
 * positive labels that never occur, in the first `rows_max` rows. */
MUST_USE enum status preview_warn_of_spellings(const struct dataset *dataset,
                                               const struct features *features, size_t rows_max,
                                               struct error *err);
