/* item_list.h: distinct items, each with the inputs of the first row that had it. One thread while
 * it is filled; any afterwards. */
#pragma once

#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/id_set.h"

/* Starts as {0}. */
struct item_list {
    size_t count;
    struct buffer ids; /* Of uint64_t: [count] */
    struct id_set set; /* Of those. */
    struct item_input *inputs;
    size_t input_count;
};

/* Before the first add. It will hold the inputs that are not `unread`, which is as in job_data. */
MUST_USE enum status item_list_init(struct item_list *list, const struct features *features,
                                    const bool *unread, struct error *err);
void item_list_fini(struct item_list *list);

/* Adds those of the batch's items that are new. */
MUST_USE enum status item_list_add(struct item_list *list, const struct features *features,
                                   const struct batch *batch, struct error *err);
/* Makes a row of each of `count` items, from `first` on. The other inputs are empty, and the
 * tables' ids need not be distinct. */
MUST_USE enum status item_list_fill(const struct item_list *list, const struct features *features,
                                    size_t first, size_t count, struct batch *batch,
                                    struct error *err);
