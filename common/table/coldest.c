#include "common/table/coldest.h"

enum {
    SCAN_LOOKAHEAD = 3
};

/* Puts `key` at `at` or below, in a heap with its warmest on top. */
static void sift_down(struct row_key *heap, size_t count, size_t at, struct row_key key,
                      uint64_t step)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_colder(heap[child], heap[child + 1], step);
        if (!is_colder(key, heap[child], step)) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = key;
}

void coldest_find(const struct row_store *store, size_t partition, uint64_t step,
                  struct row_key *heap, size_t count)
{
    size_t mask;
    const struct bucket *buckets = row_store_buckets(store, partition, &mask);
    size_t held = 0;
    for (size_t i = 0; i <= mask; i++) {
        row_store_prefetch(store, &buckets[(i + SCAN_LOOKAHEAD) & mask]);
        for (size_t slot = 0; slot < buckets[i].used; slot++) {
            const struct row *row = row_store_at(store, buckets[i].rows[slot]);
            struct row_key key = {row->id, row->step};
            if (held < count) {
                sift_down(heap, count, count - ++held, key, step);
            } else if (is_colder(key, heap[0], step)) {
                sift_down(heap, count, 0, key, step);
            }
        }
    }
    ASSERT(held == count);
    while (held-- > 1) {
        struct row_key last = heap[held];
        heap[held] = heap[0];
        sift_down(heap, held, 0, last, step);
    }
}
