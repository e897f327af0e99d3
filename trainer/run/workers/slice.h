/* slice.h: a virtual worker's rows for one step, with their ids sorted by the thread that owns
 * them. A thread owns some of the partitions: its `part`. One thread changes a slice at a time. */
#pragma once

#include "trainer/graph/compiled_program.h"
#include "trainer/store/store.h"

struct slice_table {
    struct buffer storage;
    uint64_t *ids;     /* Sorted by part, as are the next three. */
    uint32_t *places;  /* Of each id in the batch's own list. */
    uint32_t *numbers; /* Of each id among its part's distinct ones. Its owner fills them in. */
    float *gradients;
    uint32_t *starts; /* [parts + 1] */
};

/* Starts as {0}, with a batch. */
struct slice {
    struct batch *batch;
    double weight; /* Of its rows. With none, it takes no part in the step. */
    struct slice_table *tables;
};

/* Once the batch is filled. */
MUST_USE enum status slice_sort(struct slice *slice, const struct parameters *parameters,
                                struct division parts, struct error *err);
/* One part's ids, and the place of their gradients. */
struct rows slice_part(const struct slice *slice, size_t table, size_t part, size_t width);
/* Copies a part's rows, from its distinct ones in `fetched`, to the batch's order in `rows`. */
void slice_gather(const struct slice *slice, size_t table, size_t part, size_t width,
                  const float *fetched, float *rows);
/* Copies the gradients of the batch's rows, in `unit`. STATUS_DIVERGED unless they are sound. */
MUST_USE enum status slice_keep_gradients(struct slice *slice, const struct parameters *parameters,
                                          const struct program_output *output, double unit,
                                          struct error *err);
void slice_fini(struct slice *slice, const struct parameters *parameters);
