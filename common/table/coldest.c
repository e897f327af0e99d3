#include "common/table/coldest.h"

#include <stdlib.h>
#include <string.h>

enum {
    SCAN_ROWS = 256,
    SPANS_MAX = 64
};

struct span {
    size_t first, end;
};

/* Moves the keys that are colder than a random one before it, and returns its place. */
static size_t split(struct row_key *keys, struct span span, uint64_t step)
{
    size_t last = span.end - 1;
    size_t chosen = span.first + hash_mix(keys[last].id + step) % (span.end - span.first);
    struct row_key pivot = keys[chosen];
    keys[chosen] = keys[last];
    size_t place = span.first;
    for (size_t i = span.first; i < last; i++) {
        struct row_key key = keys[i];
        keys[i] = keys[place];
        keys[place] = key;
        place += is_colder(key, pivot, step);
    }
    keys[last] = keys[place];
    keys[place] = pivot;
    return place;
}

/* A quicksort of just the `wanted` places. The keys before them are colder, in any order. */
static void sort_places(struct row_key *keys, size_t count, struct span wanted, uint64_t step)
{
    struct span spans[SPANS_MAX] = {{0, count}};
    for (size_t depth = 1; depth > 0;) {
        struct span span = spans[--depth];
        if (span.end - span.first > 1 && span.first < wanted.end && span.end > wanted.first) {
            size_t place = split(keys, span, step);
            /* The shorter side is taken first, which bounds the depth. */
            bool is_left_shorter = place - span.first < span.end - place;
            spans[depth + is_left_shorter] = (struct span){span.first, place};
            spans[depth + !is_left_shorter] = (struct span){place + 1, span.end};
            depth += 2;
        }
    }
}

/* The coldest rows so far, among others. */
struct candidates {
    struct row_key *keys; /* [2 * wanted + SCAN_ROWS] */
    size_t count, wanted;
    bool has_bound;
    struct row_key bound; /* No warmer row is wanted. */
};

/* The rows lie all over memory. No branch depends on them, so many are read at once. */
static void consider(struct candidates *candidates, const struct row_store *store,
                     const uint32_t *numbers, size_t count, uint64_t step)
{
    struct candidates own = *candidates;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(row_store_at(store, numbers[i]));
    }
    for (size_t i = 0; i < count; i++) {
        const struct row *row = row_store_at(store, numbers[i]);
        struct row_key key = own.keys[own.count] = (struct row_key){row->id, row->step};
        own.count += is_colder(key, own.bound, step) || !own.has_bound;
    }
    if (own.count > 2 * own.wanted) {
        sort_places(own.keys, own.count, (struct span){own.wanted - 1, own.wanted}, step);
        own.count = own.wanted;
        own.bound = own.keys[own.wanted - 1];
        own.has_bound = true;
    }
    *candidates = own;
}

bool coldest_find(const struct row_store *store, size_t partition, uint64_t step,
                  struct row_key *keys, size_t count)
{
    struct candidates candidates = {.keys = calloc(2 * count + SCAN_ROWS, sizeof *keys),
                                    .wanted = count};
    if (candidates.keys == NULL) {
        return false;
    }
    size_t mask;
    const struct bucket *buckets = row_store_buckets(store, partition, &mask);
    uint32_t numbers[SCAN_ROWS];
    size_t listed = 0;
    for (size_t i = 0; i <= mask; i++) {
        memcpy(numbers + listed, buckets[i].rows, sizeof buckets[i].rows);
        listed += buckets[i].used;
        if (listed + BUCKET_SLOTS > SCAN_ROWS || i == mask) {
            consider(&candidates, store, numbers, listed, step);
            listed = 0;
        }
    }
    ASSERT(candidates.count >= count);
    sort_places(candidates.keys, candidates.count, (struct span){0, count}, step);
    memcpy(keys, candidates.keys, count * sizeof *keys);
    free(candidates.keys);
    return true;
}
