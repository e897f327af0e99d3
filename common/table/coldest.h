/* coldest.h: finds the rows that a partition will lose first. Private to common/table. */
#pragma once

#include "common/table/deletion_threshold.h"
#include "common/table/row_store.h"

/* Rows are ordered by these two, coldest first. */
struct __attribute__((packed, aligned(4))) row_key {
    uint64_t id;
    uint32_t step;
};

/* No branch: in a sort, the outcome cannot be predicted. */
static inline bool is_colder(struct row_key a, struct row_key b, uint64_t step)
{
    return row_age(step, a.step) + (a.id < b.id) > row_age(step, b.step);
}

/* Puts a partition's coldest `count` rows in order, which is 1 or more. It has at least so many,
 * and nobody may change it meanwhile. False if out of memory. */
MUST_USE bool coldest_find(const struct row_store *store, size_t partition, uint64_t step,
                           struct row_key *keys, size_t count);
