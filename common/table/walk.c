/* A lock for each id would cost as much as the rest of a lookup, and far more between cores. So
 * the ids are sorted by their locks.
 *
 * A lookup misses the cache twice: on the bucket, then on the row. So the sorted ids go in groups.
 * One short loop asks for all of a group's buckets, and another guesses their rows, with no branch
 * that depends on what it finds. The rows are asked for a few at a time: more at once are not in
 * the cache when they are needed, and one by one their page walks do not overlap. */
#include "common/table/walk.h"

enum {
    GROUP_BYTES_MAX = 64 << 10 /* Of its rows. */
};

void walk_start(struct walk *walk, struct row_store *store, const struct rows *rows, size_t words,
                bool writes)
{
    walk->first = walk->end = walk->group_end = walk->group;
    walk->store = store;
    walk->rows = rows;
    walk->bytes = sizeof(struct row) + words * sizeof(float);
    walk->writes = writes;
    walk->held = NULL;
    walk->sorted_first = walk->sorted_count = walk->sorted_done = 0;
}

static size_t lock_of_hash(uint64_t hash)
{
    return partition_of_hash(hash) % LOCK_COUNT;
}

static void sort_more(struct walk *walk)
{
    walk->sorted_first += walk->sorted_count;
    walk->sorted_done = 0;
    size_t count = MIN_OF(walk->rows->count - walk->sorted_first, WALK_SORTED_MAX);
    walk->sorted_count = count;
    const uint64_t *ids = walk->rows->ids + walk->sorted_first;
    uint8_t locks[WALK_SORTED_MAX];
    uint32_t places[LOCK_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        locks[i] = (uint8_t)lock_of_hash(hash_mix(ids[i]));
        places[locks[i]]++;
    }
    for (uint32_t lock = 0, place = 0; lock < LOCK_COUNT; lock++) {
        uint32_t size = places[lock];
        places[lock] = place;
        place += size;
    }
    for (size_t i = 0; i < count; i++) {
        walk->sorted[places[locks[i]]++] = (uint16_t)i;
    }
}

static inline void prefetch_line(const void *address, bool writes)
{
#ifdef __x86_64__
    /* Without the instruction's own name, the compiler fetches the line as shared, and the write
     * then waits for the other cores a second time. */
    if (writes) {
        __asm__("prefetchw %0" : : "m"(*(const char *)address));
        return;
    }
#endif
    writes ? __builtin_prefetch(address, 1) : __builtin_prefetch(address);
}

void walk_prefetch(const struct walk *walk, size_t first)
{
    const struct row_store *store = walk->store;
    const size_t bytes = walk->bytes;
    const bool writes = walk->writes;
    size_t end = MIN_OF(first + WALK_LOOKAHEAD, (size_t)(walk->group_end - walk->group));
    for (size_t i = first; i < end; i++) {
        const struct visit *visit = &walk->group[i];
        if (visit->guess != ROW_NONE) {
            const uint8_t *row = (const uint8_t *)row_store_at(store, visit->guess);
            for (size_t at = 0; at < bytes - 1; at += CACHE_LINE_BYTES) {
                prefetch_line(row + at, writes);
            }
            prefetch_line(row + bytes - 1, writes);
        } else if (writes) {
            prefetch_line(&store->partitions[partition_of_hash(visit->hash)], true);
        }
    }
}

static void make_group(struct walk *walk)
{
    const struct row_store *store = walk->store;
    const uint64_t *ids = walk->rows->ids;
    const uint16_t *sorted = walk->sorted + walk->sorted_done;
    const size_t base = walk->sorted_first;
    size_t count = MIN_OF(walk->sorted_count - walk->sorted_done,
                          MIN_OF(GROUP_BYTES_MAX / walk->bytes + 1, WALK_GROUP_MAX));
    struct visit *group = walk->group;
    for (size_t i = 0; i < count; i++) {
        size_t index = base + sorted[i];
        group[i] = (struct visit){index, ids[index], hash_mix(ids[index]), ROW_NONE};
        __builtin_prefetch(row_store_home(store, group[i].hash));
    }
    for (size_t i = 0; i < count; i++) {
        group[i].guess = row_store_guess(store, group[i].hash);
    }
    walk->sorted_done += count;
    walk->end = group;
    walk->group_end = group + count;
    walk_prefetch(walk, 0);
}

bool walk_next(struct walk *walk)
{
    if (walk->held != NULL) {
        row_unlock(walk->held);
        walk->held = NULL;
    }
    if (walk->end == walk->group_end) {
        if (walk->sorted_first + walk->sorted_done == walk->rows->count) {
            return false;
        }
        if (walk->sorted_done == walk->sorted_count) {
            sort_more(walk);
        }
        make_group(walk);
    }
    const struct visit *end = walk->first = walk->end;
    size_t lock = lock_of_hash(end->hash);
    while (end < walk->group_end && lock_of_hash(end->hash) == lock) {
        end++;
    }
    walk->end = end;
    prefetch_line(&walk->store->locks[(lock + 1) % LOCK_COUNT], true);
    walk->held = row_store_lock(walk->store, lock);
    return true;
}
