/* dense_sum.h: one thread's dense gradients, summed as far as they make whole subtrees of
 * tree_sum.h's tree. One thread changes it at a time. */
#pragma once

#include "common/table/tree_sum.h"

enum {
    DENSE_SUMS_MAX = 2 * TREE_DEPTH_MAX
};

/* Starts as {0}, with `floats` set. It keeps its memory from one step to the next. */
struct dense_sum {
    size_t floats;
    size_t count;
    struct tree_term terms[DENSE_SUMS_MAX]; /* The values are NULL where no leaf had any. */
    size_t spans[DENSE_SUMS_MAX];
    float *buffers[DENSE_SUMS_MAX];
};

/* Copies the last gradient, so that its owner may write another there. */
MUST_USE enum status dense_sum_keep(struct dense_sum *sum, struct error *err);
/* Takes the gradient of the next leaf, or NULL, without copying it. Call dense_sum_keep between
 * two. */
void dense_sum_add(struct dense_sum *sum, size_t leaf, const float *gradient);
void dense_sum_fini(struct dense_sum *sum);
