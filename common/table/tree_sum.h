/* tree_sum.h: sums lists of rows by id, in a fixed binary tree.
 *
 * Each list is a leaf, and has that leaf's number. Leaves 0 and 1 are added, and 2 and 3, then
 * those two sums, and so on; an id that a list lacks is left out. The sum of a whole subtree may
 * stand in for its leaves, under the number of its first. So the bits do not depend on who sums
 * which part. Rows of one leaf are added in the order in which they came. One thread for each
 * object. */
#pragma once

#include "common/table/schema.h"

enum {
    TREE_DEPTH_MAX = 34
};

struct tree_term {
    const float *values;
    uint32_t leaf;
};

/* Adds up `count` vectors, at least one, whose leaves do not fall. `scratch` has room for
 * TREE_DEPTH_MAX of them. */
void tree_add_vectors(const struct tree_term *terms, size_t count, size_t width, float *scratch,
                      float *sum);

/* The same sum, of weights. Starts as {0}. */
struct weight_sum {
    size_t depth;
    uint32_t leaf;
    double values[TREE_DEPTH_MAX + 1];
    unsigned levels[TREE_DEPTH_MAX + 1];
};

void weight_sum_add(struct weight_sum *sum, uint32_t leaf, double weight);
double weight_sum_total(struct weight_sum *sum);

/* The leaves of the largest subtree that starts at `first` and ends by `end`, in a tree of
 * `leaves`. */
size_t tree_span(size_t first, size_t end, size_t leaves);

/* Starts as {0}, and keeps its memory from one use to the next. */
struct tree_sum {
    struct division parts; /* With more than one, it takes only the ids of `part`. */
    size_t part;
    size_t width;
    size_t count; /* Of distinct ids. They are numbered in order of first sight. */
    struct buffer ids, chains, links, levels, slots, order, scratch, values;
};

/* Starts again, with rows of `width` floats, and makes room for `rows` of them. With a width of 0
 * it collects the ids alone. */
MUST_USE enum status tree_sum_reset(struct tree_sum *sum, size_t width, size_t rows,
                                    struct error *err);
/* Leaves must not fall. The values are not read before tree_sum_write, so they may come later.
 * `numbers`, unless NULL, gets the id's number for each row that it takes. */
MUST_USE enum status tree_sum_add(struct tree_sum *sum, uint32_t leaf, const struct rows *rows,
                                  uint32_t *numbers, struct error *err);

static inline const uint64_t *tree_sum_ids(const struct tree_sum *sum)
{
    return (const uint64_t *)sum->ids.data;
}

/* Fills values[count][width]. Once after each reset. */
void tree_sum_write(struct tree_sum *sum, float *values);
/* The same into memory of its own, which is valid until the next call. */
MUST_USE enum status tree_sum_result(struct tree_sum *sum, struct rows *result, struct error *err);
/* In place of all the above, for a lone term with distinct ids: it gives the part's own rows. */
MUST_USE enum status tree_sum_select(struct tree_sum *sum, size_t width, const struct rows *all,
                                     struct rows *own, struct error *err);
void tree_sum_fini(struct tree_sum *sum);
