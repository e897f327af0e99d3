/* An id has one set of a few ways. A new row takes a way that has not been read since the set was
 * last full of read ones, so ids that come once do not push out those that come often. */
#include "trainer/serve/row_cache.h"

#include <math.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    WAYS = 8,
    ALL_WAYS = (1 << WAYS) - 1,
    LOCKS = 256,
    /* A small table takes no more than this room, for its rows and for ids that have none. */
    WAYS_PER_ROW = 4,
    SPARE_SETS = 128
};

struct set {
    uint64_t ids[WAYS];
    uint8_t used, was_read, is_absent; /* A bit for each way. */
    uint8_t hand;                      /* The way that was written last. */
    float weights[];                   /* [WAYS][words] */
};

struct cached_table {
    size_t dim, words; /* A row's weights, and their size in floats. */
    uint64_t precision;
    size_t set_bytes, set_count;
    uint8_t *sets;
};

struct cache_lock {
    alignas(CACHE_LINE_BYTES) pthread_mutex_t mutex;
};

struct row_cache {
    struct cached_table tables[TABLES_MAX];
    uint64_t bytes;
    struct cache_lock locks[LOCKS];
    _Atomic uint64_t hits, misses;
};

/* Gives it all the sets that it could use. */
static struct cached_table plan_table(const struct manifest *manifest, size_t t)
{
    const struct table_spec *spec = &manifest->schema.tables[t];
    size_t words = spec->precision == PRECISION_FP32 ? spec->dim : (spec->dim + 1) / 2;
    return (struct cached_table){
        .dim = spec->dim,
        .words = words,
        .precision = spec->precision,
        .set_bytes = sizeof(struct set) + WAYS * words * sizeof(float),
        .set_count = manifest_table_total(manifest, t).rows / (WAYS / WAYS_PER_ROW) + SPARE_SETS};
}

/* Half of the bytes go to the tables evenly, so that a small one is held whole beside a huge one,
 * and the rest by their sizes. */
static void share_bytes(struct row_cache *cache, size_t tables, uint64_t bytes)
{
    size_t granted[TABLES_MAX];
    double wanted_bytes = 0;
    uint64_t left_bytes = bytes;
    for (size_t t = 0; t < tables; t++) {
        const struct cached_table *table = &cache->tables[t];
        granted[t] = MIN_OF(table->set_count, bytes / 2 / tables / table->set_bytes);
        left_bytes -= granted[t] * table->set_bytes;
        wanted_bytes += (double)(table->set_count - granted[t]) * (double)table->set_bytes;
    }
    double share = wanted_bytes > (double)left_bytes ? (double)left_bytes / wanted_bytes : 1;
    for (size_t t = 0; t < tables; t++) {
        struct cached_table *table = &cache->tables[t];
        size_t more = (size_t)((double)(table->set_count - granted[t]) * share);
        table->set_count = MAX_OF(granted[t] + more, 1);
    }
}

struct row_cache *row_cache_create(const struct manifest *manifest, size_t tables, uint64_t bytes)
{
    struct row_cache *cache = memory_aligned(1, sizeof *cache);
    if (cache == NULL) {
        return NULL;
    }
    for (size_t i = 0; i < LOCKS; i++) {
        pthread_mutex_init(&cache->locks[i].mutex, NULL);
    }
    for (size_t t = 0; t < tables; t++) {
        cache->tables[t] = plan_table(manifest, t);
    }
    share_bytes(cache, tables, bytes);
    for (size_t t = 0; t < tables; t++) {
        struct cached_table *table = &cache->tables[t];
        cache->bytes += table->set_count * table->set_bytes;
        if ((table->sets = memory_map(table->set_count * table->set_bytes)) == NULL) {
            row_cache_destroy(cache);
            return NULL;
        }
    }
    return cache;
}

void row_cache_destroy(struct row_cache *cache)
{
    if (cache == NULL) {
        return;
    }
    for (size_t t = 0; t < TABLES_MAX; t++) {
        const struct cached_table *table = &cache->tables[t];
        memory_unmap(table->sets, table->set_count * table->set_bytes);
    }
    for (size_t i = 0; i < LOCKS; i++) {
        pthread_mutex_destroy(&cache->locks[i].mutex);
    }
    free(cache);
}

static struct set *lock_set(struct row_cache *cache, const struct cached_table *table, uint64_t id,
                            pthread_mutex_t **mutex)
{
    size_t index = hash_mix(id) % table->set_count;
    *mutex = &cache->locks[index % LOCKS].mutex;
    pthread_mutex_lock(*mutex);
    return (struct set *)(void *)(table->sets + index * table->set_bytes);
}

/* WAYS if the set lacks the id. */
static unsigned find_way(const struct set *set, uint64_t id)
{
    unsigned way = 0;
    while (way < WAYS && !(set->ids[way] == id && (set->used >> way & 1))) {
        way++;
    }
    return way;
}

static void read_way(const struct cached_table *table, struct set *set, unsigned way, float *values)
{
    const float *weights = set->weights + way * table->words;
    set->was_read |= (uint8_t)(1U << way);
    if (set->is_absent >> way & 1) {
        memset(values, 0, table->dim * sizeof *values);
        values[0] = NAN;
    } else if (table->precision == PRECISION_FP32) {
        copy_floats(values, weights, table->dim);
    } else {
        precision_widen(table->precision, (const uint16_t *)weights, table->dim, values);
    }
}

size_t row_cache_read(struct row_cache *cache, size_t table, const struct rows *rows,
                      size_t *missing)
{
    const struct cached_table *cached = &cache->tables[table];
    size_t count = 0;
    for (size_t i = 0; i < rows->count; i++) {
        pthread_mutex_t *mutex;
        struct set *set = lock_set(cache, cached, rows->ids[i], &mutex);
        unsigned way = find_way(set, rows->ids[i]);
        if (way < WAYS) {
            read_way(cached, set, way, rows->values + i * cached->dim);
        } else {
            missing[count++] = i;
        }
        pthread_mutex_unlock(mutex);
    }
    cache->hits += rows->count - count;
    cache->misses += count;
    return count;
}

static void write_way(const struct cached_table *table, struct set *set, uint64_t id,
                      const float *values)
{
    set->was_read = set->was_read == ALL_WAYS ? 0 : set->was_read;
    unsigned way = set->hand;
    do {
        way = (way + 1) % WAYS;
    } while (set->was_read >> way & 1);
    uint8_t bit = (uint8_t)(1U << way);
    float *weights = set->weights + way * table->words;
    set->hand = (uint8_t)way;
    set->ids[way] = id;
    set->used |= bit;
    set->is_absent &= (uint8_t)~bit;
    if (isnan(values[0])) {
        set->is_absent |= bit;
    } else if (table->precision == PRECISION_FP32) {
        copy_floats(weights, values, table->dim);
    } else {
        /* They were widened from these 16 bits, so nothing is rounded. */
        precision_narrow(table->precision, values, table->dim, 0, (uint16_t *)weights);
    }
}

void row_cache_write(struct row_cache *cache, size_t table, const struct rows *rows)
{
    const struct cached_table *cached = &cache->tables[table];
    for (size_t i = 0; i < rows->count; i++) {
        pthread_mutex_t *mutex;
        struct set *set = lock_set(cache, cached, rows->ids[i], &mutex);
        if (find_way(set, rows->ids[i]) == WAYS) {
            write_way(cached, set, rows->ids[i], rows->values + i * cached->dim);
        }
        pthread_mutex_unlock(mutex);
    }
}

struct row_cache_stats row_cache_stats(const struct row_cache *cache)
{
    return (struct row_cache_stats){cache->bytes, cache->hits, cache->misses};
}
