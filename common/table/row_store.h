/* row_store.h: where a table's rows lie, and the index that finds them. Private to common/table.
 *
 * Rows are numbered in order of arrival and never move, so the hot ones, which arrive first,
 * share cache lines and pages. Each partition has an open-addressed index of its own,
 * which doubles alone. A row that is removed keeps its number and its partition, and waits there
 * for the next new id. */
#pragma once

#include "common/table/table.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    BUCKET_SLOTS = 12,
    INDEX_LEVELS = 30,
    ROW_CHUNKS_MAX = 1 << 16,
    SPINS_BEFORE_YIELD = 4000
};

#define ROW_NONE UINT32_MAX
/* The first bits of a free row's values. At any precision they are a NaN, which no weight is. */
#define ROW_FREE UINT32_MAX

/* One cache line of the index. */
struct bucket {
    uint8_t tags[BUCKET_SLOTS]; /* Eight bits of each id's hash. */
    uint16_t used;
    uint16_t overflowed; /* A bit for each class of tag that found this bucket full. */
    uint32_t rows[BUCKET_SLOTS];
};

struct row_lock {
    alignas(CACHE_LINE_BYTES) atomic_bool is_held;
};

struct partition {
    alignas(CACHE_LINE_BYTES) uint32_t rows;
    uint32_t free_rows, first_free; /* A free row's `step` is the number of the next. */
    uint32_t removals;              /* Since the index was last rebuilt. */
};

struct row_store {
    size_t row_bytes;
    unsigned chunk_bits;        /* A chunk holds 2^chunk_bits rows. */
    _Atomic(uint8_t *) *chunks; /* [ROW_CHUNKS_MAX] */
    /* A partition at level L has 2^L buckets, at a fixed place in regions[L]. So the index needs
     * no allocator, lies on huge pages, and can be looked at without a lock. */
    _Atomic(struct bucket *) regions[INDEX_LEVELS];
    _Atomic uint8_t levels[PARTITION_COUNT];
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t count; /* Of the numbers given out. */
    _Atomic uint64_t free_rows;
    atomic_bool is_frugal; /* Memory is short, so the index doubles as late as it can. */
    struct partition partitions[PARTITION_COUNT];
    struct row_lock locks[LOCK_COUNT];
};

/* `store` must be zeroed. row_store_fini is safe after a failure. */
MUST_USE bool row_store_init(struct row_store *store, size_t row_bytes);
void row_store_fini(struct row_store *store);
void row_store_clear(struct row_store *store);
uint64_t row_store_bytes(const struct row_store *store);

/* The most that doubling may add to the index when so many rows are added, on small pages. */
uint64_t row_store_doubling_bytes(const struct row_store *store, size_t more_rows);
/* The address space that would be mapped for so many more rows: whole chunks, and the index's next
 * level once a partition may be near it. */
uint64_t row_store_mapping_bytes(const struct row_store *store, size_t more_rows);

/* Takes `count` numbers in a row, and returns the first. Each must then be added. ROW_NONE if out
 * of memory. */
uint32_t row_store_claim(struct row_store *store, size_t count);
/* Adds a row for an absent id, with unset values, under `number` unless that is ROW_NONE. Needs the
 * lock. ROW_NONE if out of memory. */
uint32_t row_store_add(struct row_store *store, uint64_t id, uint64_t hash, uint32_t number);
/* Needs the lock. */
void row_store_remove(struct row_store *store, uint32_t number);

/* Partitions fill at one pace. So that no request meets the slow work of them all, each puts it off
 * by its own part of `span`. Neighbours keep together, as their indexes share huge pages; but any
 * server's run of partitions is spread over the whole span. */
static inline size_t stagger(size_t partition, size_t span)
{
    size_t turn = partition / 16 * 39 % (PARTITION_COUNT / 16) * 16 + partition % 16;
    return span * turn / PARTITION_COUNT;
}

/* Takes the partition's lock, which a few others share: so hold only one of a store's. */
static inline struct row_lock *row_store_lock(struct row_store *store, size_t partition)
{
    struct row_lock *lock = &store->locks[partition % LOCK_COUNT];
    while (atomic_exchange_explicit(&lock->is_held, true, memory_order_acquire)) {
        for (int spin = 0; atomic_load_explicit(&lock->is_held, memory_order_relaxed); spin++) {
            if (spin >= SPINS_BEFORE_YIELD) {
                sched_yield();
                spin = 0;
            }
        }
    }
    return lock;
}

static inline void row_unlock(struct row_lock *lock)
{
    atomic_store_explicit(&lock->is_held, false, memory_order_release);
}

static inline struct row *row_store_at(const struct row_store *store, uint32_t number)
{
    uint8_t *chunk =
        atomic_load_explicit(&store->chunks[number >> store->chunk_bits], memory_order_acquire);
    return (struct row *)(chunk + (number & ((1U << store->chunk_bits) - 1)) * store->row_bytes);
}

struct row_glimpse {
    uint64_t id;
    uint32_t step;
    bool is_free;
};

/* Without the row's lock, this races on purpose: it is a hint, to be checked under the lock. */
__attribute__((no_sanitize("thread"))) static inline struct row_glimpse
row_store_glimpse(const struct row_store *store, uint32_t number)
{
    typedef uint32_t word __attribute__((may_alias));
    const struct row *row = row_store_at(store, number);
    return (struct row_glimpse){row->id, row->step, *(const word *)row->values == ROW_FREE};
}

static inline void row_store_prefetch(const struct row_store *store, const struct bucket *bucket)
{
    for (size_t slot = 0; slot < bucket->used; slot++) {
        __builtin_prefetch(row_store_at(store, bucket->rows[slot]));
    }
}

/* The buckets of a partition; `mask` gets their number less one. */
static inline struct bucket *row_store_buckets(const struct row_store *store, size_t partition,
                                               size_t *mask)
{
    unsigned level = atomic_load_explicit(&store->levels[partition], memory_order_acquire);
    *mask = ((size_t)1 << level) - 1;
    return atomic_load_explicit(&store->regions[level], memory_order_acquire) +
           (partition << level);
}

static inline uint8_t tag_of_hash(uint64_t hash)
{
    return (uint8_t)(hash >> 40);
}

static inline uint16_t overflow_bit(uint8_t tag)
{
    return (uint16_t)(1U << (tag % 16));
}

/* A bit for each used slot with this tag. The race detector is off here for row_store_guess. */
__attribute__((no_sanitize("thread"))) static inline unsigned
bucket_matches(const struct bucket *bucket, uint8_t tag)
{
#ifdef __SSE2__
    typedef char tag_vector __attribute__((vector_size(16), may_alias));
    tag_vector tags = *(const tag_vector *)bucket;
    unsigned matches = (unsigned)_mm_movemask_epi8((__m128i)(tags == (char)tag));
#else
    unsigned matches = 0;
    for (unsigned slot = 0; slot < BUCKET_SLOTS; slot++) {
        matches |= (unsigned)(bucket->tags[slot] == tag) << slot;
    }
#endif
    return matches & ((1U << bucket->used) - 1);
}

/* The id's row number, or ROW_NONE. Needs the lock. */
static inline uint32_t row_store_find(const struct row_store *store, uint64_t id, uint64_t hash)
{
    size_t mask;
    const struct bucket *buckets = row_store_buckets(store, partition_of_hash(hash), &mask);
    uint8_t tag = tag_of_hash(hash);
    for (size_t probe = 0; probe <= mask; probe++) {
        const struct bucket *bucket = &buckets[(hash + probe) & mask];
        for (unsigned left = bucket_matches(bucket, tag); left != 0; left &= left - 1) {
            uint32_t number = bucket->rows[__builtin_ctz(left)];
            if (row_store_at(store, number)->id == id) {
                return number;
            }
        }
        if (!(bucket->overflowed & overflow_bit(tag))) {
            break;
        }
    }
    return ROW_NONE;
}

static inline const struct bucket *row_store_home(const struct row_store *store, uint64_t hash)
{
    size_t mask;
    const struct bucket *buckets = row_store_buckets(store, partition_of_hash(hash), &mask);
    return &buckets[hash & mask];
}

/* The row that the id probably has, or ROW_NONE: to be checked by the row's own id. It takes
 * no lock and races on purpose; an index is never unmapped, so the worst result is a bad guess. */
__attribute__((no_sanitize("thread"))) static inline uint32_t
row_store_guess(const struct row_store *store, uint64_t hash)
{
    const struct bucket *bucket = row_store_home(store, hash);
    unsigned matches = bucket_matches(bucket, tag_of_hash(hash));
    /* No branch: whether an id is new cannot be predicted. */
    uint32_t number = bucket->rows[__builtin_ctz(matches | 1U << (BUCKET_SLOTS - 1))];
    return number | -(uint32_t)(matches == 0);
}
