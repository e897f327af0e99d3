/* schema.h: what tables a job has, and which server owns an id. No I/O; any thread. */
#pragma once

#include "common/base/hash.h"
#include "common/base/memory.h"
#include "common/table/optimizer.h"
#include "common/table/precision.h"

#include <string.h>

enum {
    PARTITION_BITS = 10,
    PARTITION_COUNT = 1 << PARTITION_BITS,
    SERVERS_MAX = PARTITION_COUNT,
    LOCK_COUNT = 128, /* Of a table. Partition p has lock p % LOCK_COUNT. */
    TABLES_MAX = 256,
    TABLE_NAME_BYTES = 64,
    TABLE_DIM_MAX = 1 << 16,
    NARROW_DIM_MAX = 4100, /* Of a row with 16-bit weights, which is widened on the stack. */
    TTL_MAX = 1 << 30,
    ADMIT_AFTER_MAX = 1 << 20,
    ADMIT_IDS = 10000000,
};

struct table_spec {
    char name[TABLE_NAME_BYTES];
    uint64_t dim;        /* Weights in a row. */
    uint64_t random_dim; /* The first so many start uniform in ±init_range; the rest at 0. */
    double init_range;
    uint64_t seed;
    uint64_t dense;    /* 1 if the rows are blocks of dense variables, and not counted as rows. */
    uint64_t averaged; /* 1 if the rows are running means, which are traded as values. */
    /* Unless 0, the rows are sums that forget: before an update, a row that was last changed n
     * steps ago is divided by 1 + n / fade_steps. */
    uint64_t fade_steps;
    struct optimizer optimizer;

    uint64_t precision; /* Of the weights in memory. The optimizer's state is always fp32. */
    /* Each of these is off at 0. docs/tables.md has the rules. */
    uint64_t ttl, max_rows, admit_after;
    uint64_t counts_for; /* 1 + the table whose admission this one's rows count sightings for. */
};

struct schema {
    struct table_spec *tables;
    size_t count;
};

/* One table's part of a transfer: `values` is [count][the transfer's width]. */
struct rows {
    const uint64_t *ids;
    float *values;
    size_t count;
};

/* Rows are short, and a call to memcpy would cost more than the copy. */
static inline void copy_floats(float *target, const float *source, size_t count)
{
    if (count == 1) {
        *target = *source;
    } else if (count >= 8 && count <= 16) {
        memcpy(target, source, 8 * sizeof(float));
        memcpy(target + count - 8, source + count - 8, 8 * sizeof(float));
    } else {
        memcpy(target, source, count * sizeof(float));
    }
}

static inline size_t partition_of_hash(uint64_t mixed_id)
{
    return (size_t)(mixed_id >> (64 - PARTITION_BITS));
}

/* Servers own runs of partitions, so each overlaps few shards of another cluster's checkpoint. */
static inline size_t shard_of_partition(size_t partition, size_t shards)
{
    return partition * shards >> PARTITION_BITS;
}

/* How threads divide the partitions among them. */
struct division {
    size_t count;
    /* Those who write rows each take whole locks. Others take runs, and so ask few servers. */
    bool by_lock;
};

static inline size_t part_of_id(uint64_t id, struct division parts)
{
    size_t spread = parts.by_lock ? PARTITION_COUNT / LOCK_COUNT : 1;
    return shard_of_partition(partition_of_hash(hash_mix(id)) * spread % PARTITION_COUNT,
                              parts.count);
}

/* Weights and optimizer state together. */
static inline size_t table_spec_floats(const struct table_spec *spec)
{
    return spec->dim + optimizer_state_floats(&spec->optimizer, spec->dim);
}

/* Whether its rows are the model's rows for ids, and not dense blocks or counts. */
static inline bool table_spec_is_lookup(const struct table_spec *spec)
{
    return !spec->dense && spec->counts_for == 0;
}

static inline bool table_spec_loses_rows(const struct table_spec *spec)
{
    return spec->ttl != 0 || spec->max_rows != 0;
}

/* If the table has admission, appends one that counts up to `ids_max` ids for it, or ADMIT_IDS at
 * 0. The array must have room. */
void schema_add_counts(struct schema *schema, size_t table, uint64_t ids_max);
/* The table that counts for this one; schema->count if there is none. */
size_t schema_counts_of(const struct schema *schema, size_t table);

/* STATUS_INVALID names the table and what is wrong with it. */
MUST_USE enum status schema_check(const struct schema *schema, struct error *err);
/* NULL if there is no such table. */
const struct table_spec *schema_find(const struct schema *schema, const char *name);

/* Equal schemas give equal bytes. */
void schema_encode(const struct schema *schema, struct buffer *out);
/* Decodes and checks. schema_fini releases the result, after a failure too. */
MUST_USE enum status schema_decode(struct bytes input, struct schema *schema, struct error *err);
void schema_fini(struct schema *schema);
