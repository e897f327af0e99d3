#include "common/table/partitions.h"

#include "common/table/table_private.h"

#include <stdlib.h>

enum {
    WALK_BYTES = 1 << 20,
    WALK_ROWS_MAX = 1 << 19, /* Looked at in one call, wanted or not. */
    BATCH_ROWS = 32          /* Whose misses of the cache overlap. */
};

/* It takes no lock, and races on purpose. */
__attribute__((no_sanitize("thread"))) uint64_t
table_rows_in(const struct table *table, const struct partition_set *partitions)
{
    uint64_t rows = 0;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        rows += partition_set_has(partitions, p) ? table->store.partitions[p].rows : 0;
    }
    return rows;
}

/* The id is from a glimpse, so the index has the last word on its row. */
static void append_row(struct table *table, uint64_t id, struct buffer *out)
{
    uint64_t hash = hash_mix(id);
    struct row_lock *lock = row_store_lock(&table->store, partition_of_hash(hash));
    uint32_t number = row_store_find(&table->store, id, hash);
    struct row *copy =
        number == ROW_NONE ? NULL : buffer_extend(out, table_row_bytes(&table->spec));
    if (copy != NULL) {
        const struct row *row = row_store_at(&table->store, number);
        memcpy(copy, row, sizeof *copy);
        row_unpack(table, row, copy->values, table->floats);
    }
    row_unlock(lock);
}

enum status table_walk_rows(struct table *table, struct row_walk *walk, uint64_t step,
                            struct buffer *out, struct error *err)
{
    const struct row_store *store = &table->store;
    uint64_t count = store->count;
    uint64_t end = MIN_OF(MIN_OF(walk->cursor, count) + WALK_ROWS_MAX, count);
    int64_t age_max = walk->takes_all ? INT64_MAX : (int64_t)(step - walk->since);
    buffer_clear(out);
    while (walk->cursor < end && out->size < WALK_BYTES) {
        uint64_t ids[BATCH_ROWS];
        size_t found = 0;
        for (; walk->cursor < end && found < BATCH_ROWS; walk->cursor++) {
            struct row_glimpse row = row_store_glimpse(store, (uint32_t)walk->cursor);
            if (!row.is_free && row_age(step, row.step) < age_max &&
                partition_set_has(&walk->partitions, partition_of_hash(hash_mix(row.id)))) {
                __builtin_prefetch(row_store_home(store, hash_mix(row.id)));
                ids[found++] = row.id;
            }
        }
        for (size_t i = 0; i < found; i++) {
            append_row(table, ids[i], out);
        }
    }
    return out->failed ? FAIL_NO_MEMORY(err) : walk->cursor >= count ? STATUS_END : STATUS_OK;
}

/* An index that doubles expects zeros at the next level. */
static void clear_partition(struct table *table, size_t partition)
{
    struct row_store *store = &table->store;
    for (unsigned level = 0; level <= store->levels[partition]; level++) {
        struct bucket *buckets = store->regions[level] + (partition << level);
        memset(buckets, 0, sizeof *buckets << level);
        memory_release(buckets, sizeof *buckets << level);
    }
    store->levels[partition] = 0;
    store->partitions[partition] = (struct partition){0};
    if (table->evictions != NULL) {
        struct eviction *eviction = &table->evictions[partition];
        free(eviction->queue);
        *eviction = (struct eviction){.rows_max = eviction->rows_max};
    }
}

static bool is_kept(const struct row_store *store, uint64_t number,
                    const struct partition_set *kept)
{
    struct row_glimpse row = row_store_glimpse(store, (uint32_t)number);
    return !row.is_free && partition_set_has(kept, partition_of_hash(hash_mix(row.id)));
}

static void move_row(struct row_store *store, uint32_t from, uint32_t to)
{
    const struct row *row =
        memcpy(row_store_at(store, to), row_store_at(store, from), store->row_bytes);
    uint64_t hash = hash_mix(row->id);
    size_t mask;
    struct bucket *buckets = row_store_buckets(store, partition_of_hash(hash), &mask);
    for (size_t probe = 0;; probe++) {
        ASSERT(probe <= mask);
        struct bucket *bucket = &buckets[(hash + probe) & mask];
        for (size_t slot = 0; slot < bucket->used; slot++) {
            if (bucket->rows[slot] == from) {
                bucket->rows[slot] = to;
                return;
            }
        }
    }
}

/* Fills each gap with the last row, and returns how many rows there are. */
static uint64_t close_gaps(struct row_store *store, const struct partition_set *kept)
{
    uint64_t end = store->count;
    for (uint64_t gap = 0; gap < end; gap++) {
        if (is_kept(store, gap, kept)) {
            continue;
        }
        while (--end > gap) {
            uint32_t later = (uint32_t)(end - MIN_OF(end, BATCH_ROWS));
            __builtin_prefetch(row_store_home(store, hash_mix(row_store_at(store, later)->id)));
            if (is_kept(store, end, kept)) {
                move_row(store, (uint32_t)end, (uint32_t)gap);
                break;
            }
        }
    }
    return end;
}

void table_keep_partitions(struct table *table, const struct partition_set *kept)
{
    struct row_store *store = &table->store;
    ASSERT(table->snapshot == NULL);
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        if (!partition_set_has(kept, p)) {
            clear_partition(table, p);
        }
        store->partitions[p].free_rows = 0;
    }
    uint64_t count = close_gaps(store, kept);
    uint64_t chunk_rows = UINT64_C(1) << store->chunk_bits;
    for (uint64_t number = count, next; number < store->count; number = next) {
        next = (number / chunk_rows + 1) * chunk_rows;
        memory_release(row_store_at(store, (uint32_t)number), (next - number) * store->row_bytes);
    }
    store->count = count;
    store->free_rows = 0;
}
