#include "trainer/data/parse/id_set.h"

#include "common/base/hash.h"

#include <string.h>

enum {
    PLACES_FIRST = 4096
};

static size_t place_count(const struct id_set *set)
{
    return set->places.size / sizeof(uint32_t);
}

/* The place that holds `id`, or the empty one that it would take. */
static uint32_t *find(const struct id_set *set, uint64_t id)
{
    uint32_t *places = (void *)set->places.data;
    size_t mask = place_count(set) - 1;
    size_t at = hash_mix(id) & mask;
    while (places[at] != 0 && set->ids[places[at] - 1] != id) {
        at = (at + 1) & mask;
    }
    return &places[at];
}

static bool grow(struct id_set *set)
{
    size_t bytes = MAX_OF(2 * place_count(set), PLACES_FIRST) * sizeof(uint32_t);
    buffer_clear(&set->places);
    if (buffer_extend(&set->places, bytes) == NULL) {
        return false;
    }
    memset(set->places.data, 0, bytes);
    for (size_t i = set->first; i < set->count; i++) {
        *find(set, set->ids[i]) = (uint32_t)i + 1;
    }
    return true;
}

void id_set_start(struct id_set *set, uint64_t *ids, size_t id_count)
{
    buffer_clear(&set->places);
    set->ids = ids;
    set->first = set->count = id_count;
}

bool id_set_add(struct id_set *set, const uint64_t *entries, size_t entry_count, uint32_t *slots)
{
    for (size_t i = 0; i < entry_count; i++) {
        if (2 * (set->count - set->first) >= place_count(set) && !grow(set)) {
            return false;
        }
        uint32_t *place = find(set, entries[i]);
        if (*place == 0) {
            set->ids[set->count++] = entries[i];
            *place = (uint32_t)set->count;
        }
        slots[i] = *place - 1;
    }
    return true;
}

bool id_set_has(const struct id_set *set, uint64_t id)
{
    return set->count > set->first && *find(set, id) != 0;
}

void id_set_fini(struct id_set *set)
{
    buffer_fini(&set->places);
}
