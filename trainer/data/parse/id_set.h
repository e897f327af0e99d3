/* id_set.h: numbers distinct ids as unique.h does, for a space with too many entries to index them
 * all. Its memory follows the count of distinct ids. One thread at a time. */
#pragma once

#include "common/base/memory.h"

/* Starts as {0}. */
struct id_set {
    struct buffer places; /* Open addressing, at most half full: an index into `ids`, plus 1. */
    uint64_t *ids;        /* The caller's. The set holds those from `first` to `count`. */
    size_t first, count;
};

/* Empties it. New ids will follow the `id_count` in `ids`, which needs room for all entries. */
void id_set_start(struct id_set *set, uint64_t *ids, size_t id_count);
/* Writes each entry's place in `ids` to `slots`. False if out of memory. */
MUST_USE bool id_set_add(struct id_set *set, const uint64_t *entries, size_t entry_count,
                         uint32_t *slots);
bool id_set_has(const struct id_set *set, uint64_t id);
void id_set_fini(struct id_set *set);
