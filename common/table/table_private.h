/* table_private.h: the inside of a table. table.c reads rows, writes.c changes them, eviction.c
 * removes them, and snapshot.c keeps them for a save. */
#pragma once

#include "common/table/coldest.h"
#include "common/table/partition_set.h"
#include "common/table/snapshot.h"

#define INLINE static inline __attribute__((always_inline))

/* What a partition needs in order to evict. Under its lock. */
struct eviction {
    uint32_t rows_max;
    uint32_t first_look_rows; /* With more, it gets its first queue. */
    /* Its coldest rows at the last look, in order. One that has been written since is passed over,
     * so the first that has not is the coldest of all, however long ago the look was. */
    struct row_key *queue;
    uint32_t next, end, capacity;
    bool has_evicted;
    int64_t threshold_step;
    uint64_t threshold_id;
};

struct table {
    struct table_spec spec;
    size_t floats;       /* Weights and state. */
    size_t weight_words; /* The size of a row's weights, counted in floats. */
    uint64_t init_key;   /* From the seed and the name. */
    enum cpu_level level;
    _Atomic(struct snapshot *) snapshot; /* Writers load it under a partition's lock. */
    struct eviction *evictions;          /* [PARTITION_COUNT]; NULL if no row is ever removed. */
    uint64_t cut_step;                   /* Of the last snapshot. */

    alignas(CACHE_LINE_BYTES) _Atomic uint64_t step; /* The job's. */
    _Atomic uint64_t sweep_place;
    _Atomic uint64_t expired, evicted;
    struct row_store store;
};

static inline bool has_expired(const struct table *table, uint64_t step, uint32_t row_step)
{
    return table->spec.ttl != 0 && row_age(step, row_step) >= (int64_t)table->spec.ttl;
}

/* Whether none of the options is on. Such a table has loops of its own, with no trace of them. */
static inline bool table_is_plain(const struct table *table)
{
    return table->evictions == NULL && table->spec.admit_after <= 1 &&
           table->spec.precision == PRECISION_FP32;
}

/* Writes the first `width` floats of a new row: its weights, and then its state. */
void row_first_value(const struct table *table, uint64_t id, float *values, size_t width);

/* Copies out a row's first `width` floats: its weights, and then its state. */
static inline void row_unpack(const struct table *table, const struct row *row, float *values,
                              size_t width)
{
    size_t dim = table->spec.dim;
    if (table->spec.precision == PRECISION_FP32) {
        copy_floats(values, row->values, width);
        return;
    }
    precision_widen(table->spec.precision, (const uint16_t *)row->values, dim, values);
    if (width > dim) {
        copy_floats(values + dim, row->values + table->weight_words, width - dim);
    }
}

/* Comes before any change to a row. Needs the row's lock. */
static inline void row_will_change(struct table *table, uint32_t number)
{
    struct snapshot *snapshot = atomic_load_explicit(&table->snapshot, memory_order_acquire);
    if (snapshot != NULL) {
        snapshot_preserve(snapshot, number);
    }
}
