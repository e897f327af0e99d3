#include "common/table/row_store.h"

#include <string.h>

enum {
    CHUNK_BYTES_MIN = 16 << 20,
    REHASH_LOOKAHEAD = 2,
    ROWS_PER_BUCKET_NEAR_DOUBLING = 8,
    /* A doubling adds a bucket for every 11 rows. Where memory is short, it comes in the time that
     * each bucket gains about half a row. */
    DOUBLING_BYTES_PER_ROW = 6,
    DOUBLING_BYTES_PER_NEW_ROW = 2 * sizeof(struct bucket)
};

/* An index doubles at 9 to 11 of 12 slots, so a table's takes 6 to 12 bytes a row. The span is
 * wide so that one request meets few doublings. */
static bool is_crowded(const struct row_store *store, size_t partition, size_t buckets)
{
    size_t halves = 2 * (store->partitions[partition].rows + (size_t)1);
    return halves > 18 * buckets + stagger(partition, 4 * buckets) &&
           (!store->is_frugal || halves > 23 * buckets);
}

static size_t chunk_bytes(const struct row_store *store)
{
    return store->row_bytes << store->chunk_bits;
}

static size_t region_bytes(unsigned level)
{
    return sizeof(struct bucket) * PARTITION_COUNT << level;
}

bool row_store_init(struct row_store *store, size_t row_bytes)
{
    store->row_bytes = row_bytes;
    while (chunk_bytes(store) < CHUNK_BYTES_MIN) {
        store->chunk_bits++;
    }
    store->chunks = memory_map(ROW_CHUNKS_MAX * sizeof *store->chunks);
    store->regions[0] = memory_map(region_bytes(0));
    return store->chunks != NULL && store->regions[0] != NULL;
}

void row_store_fini(struct row_store *store)
{
    for (size_t i = 0; store->chunks != NULL && i < ROW_CHUNKS_MAX && store->chunks[i]; i++) {
        memory_unmap(store->chunks[i], chunk_bytes(store));
    }
    memory_unmap((void *)store->chunks, ROW_CHUNKS_MAX * sizeof *store->chunks);
    for (unsigned level = 0; level < INDEX_LEVELS; level++) {
        memory_unmap(store->regions[level], region_bytes(level));
    }
}

void row_store_clear(struct row_store *store)
{
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        size_t mask;
        struct bucket *buckets = row_store_buckets(store, partition, &mask);
        memset(buckets, 0, (mask + 1) * sizeof *buckets);
        store->partitions[partition] = (struct partition){0};
    }
    store->count = store->free_rows = 0;
}

uint64_t row_store_bytes(const struct row_store *store)
{
    uint64_t bytes = store->count * store->row_bytes;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        bytes += sizeof(struct bucket) << store->levels[partition];
    }
    return bytes;
}

uint64_t row_store_doubling_bytes(const struct row_store *store, size_t more_rows)
{
    return MIN_OF(more_rows * DOUBLING_BYTES_PER_NEW_ROW, store->count * DOUBLING_BYTES_PER_ROW);
}

uint64_t row_store_mapping_bytes(const struct row_store *store, size_t more_rows)
{
    uint64_t count = store->count;
    uint64_t chunk_rows = UINT64_C(1) << store->chunk_bits;
    uint64_t bytes =
        (round_up(count + more_rows, chunk_rows) - round_up(count, chunk_rows)) * store->row_bytes;
    for (unsigned level = 1; level < INDEX_LEVELS; level++) {
        uint64_t buckets_below = (uint64_t)PARTITION_COUNT << (level - 1);
        if (count + more_rows < ROWS_PER_BUCKET_NEAR_DOUBLING * buckets_below) {
            break;
        }
        bytes += store->regions[level] == NULL ? region_bytes(level) : 0;
    }
    return bytes;
}

/* Maps `slot`, an _Atomic pointer, unless it is mapped. Of two threads that race, one backs off. */
#define MAP_ONCE(slot, type, bytes)                                                                \
    do {                                                                                           \
        if ((slot) == NULL) {                                                                      \
            type expected = NULL;                                                                  \
            type mapping = memory_map(bytes);                                                      \
            if (!atomic_compare_exchange_strong(&(slot), &expected, mapping)) {                    \
                memory_unmap(mapping, bytes);                                                      \
            }                                                                                      \
        }                                                                                          \
    } while (0)

static void index_insert(struct bucket *buckets, size_t mask, uint64_t hash, uint32_t number)
{
    uint8_t tag = tag_of_hash(hash);
    struct bucket *bucket = &buckets[hash & mask];
    for (size_t probe = 1; bucket->used == BUCKET_SLOTS; probe++) {
        bucket->overflowed |= overflow_bit(tag);
        bucket = &buckets[(hash + probe) & mask];
    }
    bucket->tags[bucket->used] = tag;
    bucket->rows[bucket->used] = number;
    bucket->used++;
}

static bool index_double(struct row_store *store, size_t partition)
{
    unsigned level = store->levels[partition] + 1U;
    if (level == INDEX_LEVELS) {
        return false;
    }
    MAP_ONCE(store->regions[level], struct bucket *, region_bytes(level));
    if (store->regions[level] == NULL) {
        return false;
    }
    size_t mask;
    struct bucket *old = row_store_buckets(store, partition, &mask);
    struct bucket *grown = store->regions[level] + (partition << level);
    for (size_t i = 0; i <= mask; i++) {
        row_store_prefetch(store, &old[(i + REHASH_LOOKAHEAD) & mask]);
        for (size_t slot = 0; slot < old[i].used; slot++) {
            uint32_t number = old[i].rows[slot];
            index_insert(grown, 2 * mask + 1, hash_mix(row_store_at(store, number)->id), number);
        }
    }
    atomic_store_explicit(&store->levels[partition], (uint8_t)level, memory_order_release);
    memory_release(old, (mask + 1) * sizeof *old);
    store->partitions[partition].removals = 0;
    return true;
}

static void bucket_remove(struct bucket *bucket, size_t slot)
{
    bucket->used--;
    bucket->tags[slot] = bucket->tags[bucket->used];
    bucket->rows[slot] = bucket->rows[bucket->used];
}

/* Removals leave marks of overflow that no row needs, and every miss would probe further and
 * further. This clears them, and moves each row that is away from home as near as it can get. */
static void index_rebuild(struct row_store *store, size_t partition)
{
    size_t mask;
    struct bucket *buckets = row_store_buckets(store, partition, &mask);
    for (size_t i = 0; i <= mask; i++) {
        buckets[i].overflowed = 0;
    }
    for (size_t i = 0; i <= mask; i++) {
        row_store_prefetch(store, &buckets[(i + REHASH_LOOKAHEAD) & mask]);
        for (size_t slot = buckets[i].used; slot-- > 0;) {
            uint32_t number = buckets[i].rows[slot];
            uint64_t hash = hash_mix(row_store_at(store, number)->id);
            if ((hash & mask) != i) {
                bucket_remove(&buckets[i], slot);
                index_insert(buckets, mask, hash, number);
            }
        }
    }
    store->partitions[partition].removals = 0;
}

/* Only once their chunks are there: a failure leaves no gap in the numbers. */
uint32_t row_store_claim(struct row_store *store, size_t count)
{
    uint64_t number = atomic_load_explicit(&store->count, memory_order_relaxed);
    do {
        uint64_t last = number + count - 1;
        if (last >= ROW_NONE || last >> store->chunk_bits >= ROW_CHUNKS_MAX) {
            return ROW_NONE;
        }
        for (uint64_t chunk = number >> store->chunk_bits; chunk <= last >> store->chunk_bits;
             chunk++) {
            MAP_ONCE(store->chunks[chunk], uint8_t *, chunk_bytes(store));
            if (store->chunks[chunk] == NULL) {
                return ROW_NONE;
            }
        }
    } while (!atomic_compare_exchange_weak(&store->count, &number, number + count));
    return (uint32_t)number;
}

static uint32_t reuse_number(struct row_store *store, struct partition *partition)
{
    uint32_t number = partition->first_free;
    partition->first_free = row_store_at(store, number)->step;
    partition->free_rows--;
    store->free_rows--;
    return number;
}

uint32_t row_store_add(struct row_store *store, uint64_t id, uint64_t hash, uint32_t number)
{
    size_t partition = partition_of_hash(hash);
    size_t mask;
    row_store_buckets(store, partition, &mask);
    if (is_crowded(store, partition, mask + 1) && !index_double(store, partition)) {
        return ROW_NONE;
    }
    struct partition *owner = &store->partitions[partition];
    if (number == ROW_NONE) {
        number = owner->free_rows > 0 ? reuse_number(store, owner) : row_store_claim(store, 1);
    }
    if (number != ROW_NONE) {
        struct bucket *buckets = row_store_buckets(store, partition, &mask);
        row_store_at(store, number)->id = id;
        index_insert(buckets, mask, hash, number);
        owner->rows++;
    }
    return number;
}

static void index_remove(struct bucket *buckets, size_t mask, uint64_t hash, uint32_t number)
{
    for (size_t probe = 0;; probe++) {
        ASSERT(probe <= mask);
        struct bucket *bucket = &buckets[(hash + probe) & mask];
        for (unsigned left = bucket_matches(bucket, tag_of_hash(hash)); left != 0;
             left &= left - 1) {
            if (bucket->rows[__builtin_ctz(left)] == number) {
                bucket_remove(bucket, (size_t)__builtin_ctz(left));
                return;
            }
        }
    }
}

void row_store_remove(struct row_store *store, uint32_t number)
{
    struct row *row = row_store_at(store, number);
    uint64_t hash = hash_mix(row->id);
    size_t partition = partition_of_hash(hash);
    size_t mask;
    struct bucket *buckets = row_store_buckets(store, partition, &mask);
    index_remove(buckets, mask, hash, number);

    struct partition *owner = &store->partitions[partition];
    memcpy(row->values, &(uint32_t){ROW_FREE}, sizeof(uint32_t));
    row->step = owner->first_free;
    owner->first_free = number;
    owner->free_rows++;
    owner->rows--;
    store->free_rows++;
    size_t quarter = (mask + 1) * BUCKET_SLOTS / 4;
    if (++owner->removals > quarter + stagger(partition, quarter)) {
        index_rebuild(store, partition);
    }
}
