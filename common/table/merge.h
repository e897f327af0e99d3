/* merge.h: sums lists of rows by id. Each id's values are added in the order in which they were
 * given, so the result repeats to the bit. One thread. */
#pragma once

#include "common/table/schema.h"

/* Starts as {0}, and keeps its memory from one use to the next. */
struct merge {
    size_t width;
    size_t count;
    struct buffer ids;
    struct buffer values;
    uint32_t *slots; /* A hash set of 1 + the index in `ids`; 0 is empty. */
    size_t slot_count;
};

/* Starts again, with rows of `width` floats. With a width of 0 it collects the ids alone. */
void merge_reset(struct merge *merge, size_t width);
MUST_USE enum status merge_add(struct merge *merge, const struct rows *rows, struct error *err);
/* The distinct ids in order of first sight, and their sums. Valid until the next call. */
struct rows merge_result(const struct merge *merge);
void merge_fini(struct merge *merge);
