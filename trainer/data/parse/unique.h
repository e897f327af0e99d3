/* unique.h: numbers the distinct ids of a batch, space by space, in the order that they first
 * appear. Spaces have no id in common, so each is searched apart from the others, in an index small
 * enough for the fastest cache. One thread at a time. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct unique {
    uint32_t *earliest; /* The first entry whose id leads to this place. */
    size_t entries_max;
    /* Open addressing, for ids whose place in `earliest` another took: the first entry, plus 1. */
    uint32_t *displaced;
    uint32_t
        *new_slots; /* [entries]: the slot that the entry takes if it is the first of its id. */
};

/* For fields of up to `entries_max` ids. False if out of memory; unique_fini is safe then too. */
MUST_USE bool unique_init(struct unique *unique, size_t entries_max);
/* Grows it, if need be. False if out of memory. */
MUST_USE bool unique_reserve(struct unique *unique, size_t entries_max);
void unique_fini(struct unique *unique);

/* Appends the distinct `entries` to the `id_count` ids, which need room for all the entries, and
 * returns the new count. Writes each entry's place in `ids` to `slots`. */
size_t unique_add_field(struct unique *unique, const uint64_t *entries, size_t entry_count,
                        uint32_t *slots, uint64_t *ids, size_t id_count);
