/* partition_set.h: some of a table's partitions. Starts as {0}. */
#pragma once

#include "common/table/schema.h"

struct partition_set {
    uint64_t bits[PARTITION_COUNT / 64];
};

static inline void partition_set_add(struct partition_set *set, size_t partition)
{
    set->bits[partition / 64] |= UINT64_C(1) << (partition % 64);
}

static inline bool partition_set_has(const struct partition_set *set, size_t partition)
{
    return set->bits[partition / 64] >> (partition % 64) & 1;
}

static inline size_t partition_set_count(const struct partition_set *set)
{
    size_t count = 0;
    for (size_t word = 0; word < COUNT_OF(set->bits); word++) {
        count += (size_t)__builtin_popcountll(set->bits[word]);
    }
    return count;
}

/* Those of `set` that `other` lacks. */
static inline struct partition_set partition_set_less(struct partition_set set,
                                                      const struct partition_set *other)
{
    for (size_t word = 0; word < COUNT_OF(set.bits); word++) {
        set.bits[word] &= ~other->bits[word];
    }
    return set;
}

static inline bool partition_set_is_within(struct partition_set set,
                                           const struct partition_set *other)
{
    set = partition_set_less(set, other);
    return partition_set_count(&set) == 0;
}
