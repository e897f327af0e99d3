#include "trainer/data/parse/unique.h"

#include "common/base/hash.h"
#include "common/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A sparse index makes collisions rare, and they are the one branch that is mispredicted. */
    PLACES_PER_ENTRY = 8,
    DISPLACED_SHIFT = 2 /* `displaced` is a quarter as large, so at most half full. */
};

static int count_place_bits(size_t entries)
{
    int bits = DISPLACED_SHIFT;
    while ((size_t)1 << bits < PLACES_PER_ENTRY * entries) {
        bits++;
    }
    return bits;
}

/* Numeric ids may differ only in their high bits, or only in their low ones. */
static inline size_t place_of(uint64_t id, int bits)
{
    return (size_t)(id * 0x9e3779b97f4a7c15 >> (64 - bits));
}

bool unique_init(struct unique *unique, size_t entries_max)
{
    size_t places = (size_t)1 << count_place_bits(entries_max);
    *unique = (struct unique){
        .earliest = memory_aligned(places, sizeof(uint32_t)),
        .entries_max = entries_max,
        .displaced = memory_aligned(places >> DISPLACED_SHIFT, sizeof(uint32_t)),
        .new_slots = memory_aligned(entries_max, sizeof(uint32_t)),
    };
    return unique->earliest != NULL && unique->displaced != NULL && unique->new_slots != NULL;
}

bool unique_reserve(struct unique *unique, size_t entries_max)
{
    if (entries_max <= unique->entries_max) {
        return true;
    }
    struct unique other;
    bool allocated = unique_init(&other, 2 * entries_max);
    if (allocated) {
        struct unique smaller = *unique;
        *unique = other;
        other = smaller;
    }
    unique_fini(&other);
    return allocated;
}

void unique_fini(struct unique *unique)
{
    free(unique->earliest);
    free(unique->displaced);
    free(unique->new_slots);
    *unique = (struct unique){0};
}

static uint32_t first_displaced(const struct unique *unique, const uint64_t *entries,
                                uint32_t entry, size_t mask)
{
    for (size_t place = hash_mix(entries[entry]);; place++) {
        uint32_t *known = &unique->displaced[place & mask];
        if (*known == 0) {
            *known = entry + 1;
        }
        if (entries[*known - 1] == entries[entry]) {
            return *known - 1;
        }
    }
}

/* Three passes, so that no step waits for what the step before it stored. One pass of ordinary
 * lookups and inserts is slower. */
size_t unique_add_field(struct unique *unique, const uint64_t *entries, size_t entry_count,
                        uint32_t *slots, uint64_t *ids, size_t id_count)
{
    uint32_t *earliest = unique->earliest;
    uint32_t *new_slots = unique->new_slots;
    int bits = count_place_bits(entry_count);
    size_t displaced_places = (size_t)1 << (bits - DISPLACED_SHIFT);
    memset(unique->displaced, 0, displaced_places * sizeof(uint32_t));
    /* Backwards, so that the first entry wins. Only places written here are read below. */
    for (size_t i = entry_count; i-- > 0;) {
        earliest[place_of(entries[i], bits)] = (uint32_t)i;
    }
    for (size_t i = 0; i < entry_count; i++) {
        uint64_t id = entries[i];
        uint32_t first = earliest[place_of(id, bits)];
        if (__builtin_expect(entries[first] != id, 0)) {
            first = first_displaced(unique, entries, (uint32_t)i, displaced_places - 1);
        }
        slots[i] = first;
        /* Written whether or not the id is new, which cannot be predicted. */
        new_slots[i] = (uint32_t)id_count;
        ids[id_count] = id;
        id_count += first == i;
    }
    for (size_t i = 0; i < entry_count; i++) {
        slots[i] = new_slots[slots[i]];
    }
    return id_count;
}
