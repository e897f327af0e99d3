/* eviction.h: removes a table's rows, by their age and their count. Any thread. */
#pragma once

#include "common/table/table.h"

/* Tells the table that the job has reached `step`, by which rows expire. It takes back the memory
 * of some, in a time that is bounded by the size of the write before. */
void table_advance(struct table *table, uint64_t step, size_t rows_written);
/* The same once rows have been restored: applies all limits in full, which may take long. */
MUST_USE enum status table_apply_limits(struct table *table, uint64_t step, struct error *err);

enum table_growth {
    GROWTH_FREE,
    GROWTH_SLIGHT, /* By 1/64, over which the first looks for cold rows are spread. */
    GROWTH_NONE
};

enum {
    PARTITION_ROWS_LEFT_MIN = 16
};

/* A table that may lose rows evicts rather than grow further. Each partition may still grow to
 * PARTITION_ROWS_LEFT_MIN. */
void table_limit_growth(struct table *table, enum table_growth growth);

struct table_losses {
    uint64_t expired, evicted;
};

struct table_losses table_losses(const struct table *table);

/* ---- For the other files of the table. ---- */

struct partition_set;

/* eviction_fini is safe after a failure. */
MUST_USE bool eviction_init(struct table *table);
void eviction_fini(struct table *table);
/* Brings these partitions down to their limits. */
MUST_USE enum status eviction_evict(struct table *table, const struct partition_set *partitions,
                                    struct error *err);
