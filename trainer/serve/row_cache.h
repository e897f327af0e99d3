/* row_cache.h: the rows of one checkpoint that requests have lately asked for, in a fixed amount of
 * memory. It remembers the ids that have no row too. No I/O; any thread. */
#pragma once

#include "common/checkpoint/manifest.h"

struct row_cache;

/* For the checkpoint's first `tables`, which share `bytes` by their sizes. NULL if out of memory.
 */
struct row_cache *row_cache_create(const struct manifest *manifest, size_t tables, uint64_t bytes);
void row_cache_destroy(struct row_cache *cache);

/* Fills in the rows that it has, as READ_MARKED does. Returns the count of the others, and puts
 * their indexes in `missing`, which has room for all. */
size_t row_cache_read(struct row_cache *cache, size_t table, const struct rows *rows,
                      size_t *missing);
void row_cache_write(struct row_cache *cache, size_t table, const struct rows *rows);

struct row_cache_stats {
    uint64_t bytes, hits, misses;
};

struct row_cache_stats row_cache_stats(const struct row_cache *cache);
