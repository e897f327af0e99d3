#include "common/table/snapshot.h"

#include "common/table/table_private.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    READ_BYTES = 1 << 20,
    READ_ROWS_MAX = 1 << 18, /* Looked at in one read, wanted or not. */
    LOCK_LOOKAHEAD = 8
};

struct snapshot {
    struct table *table;
    uint32_t count;          /* Rows numbered from here on are newer than the snapshot. */
    _Atomic uint64_t *taken; /* A bit for each row; set under the row's lock. */
    uint32_t next;           /* The reader's place. */
    uint64_t step, previous_step;
    atomic_bool skips_unchanged;
    _Atomic uint64_t unchanged_rows;
    struct deletion_threshold thresholds[PARTITION_COUNT];
    bool is_left_out[PARTITION_COUNT];
    pthread_mutex_t aside_lock;
    struct buffer aside;
    _Atomic size_t aside_bytes;
};

/* No write may be running. */
static struct deletion_threshold threshold_of(const struct table *table, size_t partition)
{
    struct deletion_threshold threshold = {0};
    if (table->spec.ttl != 0) {
        threshold = (struct deletion_threshold){1 + table->spec.ttl, UINT64_MAX};
    }
    if (table->evictions != NULL && table->evictions[partition].has_evicted) {
        const struct eviction *eviction = &table->evictions[partition];
        uint64_t age = 1 + (uint64_t)MAX_OF((int64_t)table->step - eviction->threshold_step, 0);
        if (threshold.age == 0 || age < threshold.age) {
            threshold = (struct deletion_threshold){age, eviction->threshold_id};
        }
    }
    return threshold;
}

struct snapshot *snapshot_create(struct table *table)
{
    ASSERT(table->snapshot == NULL);
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (snapshot == NULL) {
        return NULL;
    }
    snapshot->table = table;
    snapshot->count = (uint32_t)table->store.count;
    snapshot->taken = calloc(snapshot->count / 64 + 1, sizeof *snapshot->taken);
    if (snapshot->taken == NULL) {
        free(snapshot);
        return NULL;
    }
    snapshot->previous_step = table->cut_step;
    snapshot->step = table->cut_step = table->step;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        snapshot->thresholds[partition] = threshold_of(table, partition);
    }
    pthread_mutex_init(&snapshot->aside_lock, NULL);
    table->snapshot = snapshot;
    return snapshot;
}

void snapshot_destroy(struct snapshot *snapshot)
{
    if (snapshot == NULL) {
        return;
    }
    struct table *table = snapshot->table;
    table->snapshot = NULL;
    /* A writer that still sees the snapshot holds one of these locks. */
    for (size_t i = 0; i < LOCK_COUNT; i++) {
        row_unlock(row_store_lock(&table->store, i));
    }
    pthread_mutex_destroy(&snapshot->aside_lock);
    buffer_fini(&snapshot->aside);
    free((void *)snapshot->taken);
    free(snapshot);
}

void snapshot_leave_out(struct snapshot *snapshot, size_t partition)
{
    snapshot->is_left_out[partition] = true;
}

void snapshot_skip_unchanged(struct snapshot *snapshot)
{
    snapshot->skips_unchanged = true;
}

uint64_t snapshot_unchanged_rows(const struct snapshot *snapshot)
{
    return snapshot->unchanged_rows;
}

const struct deletion_threshold *snapshot_thresholds(const struct snapshot *snapshot)
{
    return snapshot->thresholds;
}

/* Is asked once for each row, under its lock. */
static bool is_wanted(struct snapshot *snapshot, uint32_t number)
{
    struct row_glimpse row = row_store_glimpse(&snapshot->table->store, number);
    if (row.is_free || has_expired(snapshot->table, snapshot->step, row.step) ||
        snapshot->is_left_out[partition_of_hash(hash_mix(row.id))]) {
        return false;
    }
    /* A write may leave the job's step as it is, so the rows of the previous cut's step stay in. */
    if (snapshot->skips_unchanged &&
        row_age(snapshot->step, row.step) > (int64_t)(snapshot->step - snapshot->previous_step)) {
        snapshot->unchanged_rows++;
        return false;
    }
    return true;
}

static void append_row(const struct table *table, uint32_t number, struct buffer *out)
{
    const struct row *row = row_store_at(&table->store, number);
    struct row *copy = buffer_extend(out, sizeof *copy + table->floats * sizeof(float));
    if (copy != NULL) {
        memcpy(copy, row, sizeof *copy);
        row_unpack(table, row, copy->values, table->floats);
    }
}

/* True for the first caller only. */
static bool take(struct snapshot *snapshot, uint32_t number)
{
    _Atomic uint64_t *word = &snapshot->taken[number / 64];
    uint64_t bit = UINT64_C(1) << (number % 64);
    if (atomic_load_explicit(word, memory_order_relaxed) & bit) {
        return false;
    }
    atomic_fetch_or(word, bit);
    return true;
}

void snapshot_preserve(struct snapshot *snapshot, uint32_t number)
{
    if (number < snapshot->count && take(snapshot, number) && is_wanted(snapshot, number)) {
        pthread_mutex_lock(&snapshot->aside_lock);
        append_row(snapshot->table, number, &snapshot->aside);
        atomic_store_explicit(&snapshot->aside_bytes, snapshot->aside.size, memory_order_relaxed);
        pthread_mutex_unlock(&snapshot->aside_lock);
    }
}

size_t snapshot_backlog_bytes(const struct snapshot *snapshot)
{
    return atomic_load_explicit(&snapshot->aside_bytes, memory_order_relaxed);
}

enum status snapshot_drain(struct snapshot *snapshot, struct buffer *out, struct error *err)
{
    buffer_clear(out);
    pthread_mutex_lock(&snapshot->aside_lock);
    struct buffer full = snapshot->aside;
    snapshot->aside = *out;
    snapshot->aside_bytes = 0;
    pthread_mutex_unlock(&snapshot->aside_lock);
    *out = full;
    return out->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* It may be wrong while a free row gets a new id, but such a row has been taken already. */
static size_t partition_of_row(const struct row_store *store, uint32_t number)
{
    return partition_of_hash(hash_mix(row_store_glimpse(store, number).id));
}

static void visit(struct snapshot *snapshot, uint32_t number, struct buffer *out)
{
    struct row_store *store = &snapshot->table->store;
    if (snapshot->count - number > LOCK_LOOKAHEAD) {
        size_t ahead = partition_of_row(store, number + LOCK_LOOKAHEAD);
        __builtin_prefetch(&store->locks[ahead % LOCK_COUNT], 1);
    }
    struct row_lock *lock = row_store_lock(store, partition_of_row(store, number));
    if (take(snapshot, number) && is_wanted(snapshot, number)) {
        append_row(snapshot->table, number, out);
    }
    row_unlock(lock);
}

enum status snapshot_read(struct snapshot *snapshot, struct buffer *out, struct error *err)
{
    /* The walk takes every row's lock, so once it is over, nothing more can be put aside. */
    bool walk_was_over = snapshot->next == snapshot->count;
    TRY(snapshot_drain(snapshot, out, err));
    size_t limit = out->size + READ_BYTES;
    if (!buffer_reserve(out, limit + table_row_bytes(&snapshot->table->spec))) {
        return FAIL_NO_MEMORY(err);
    }
    uint32_t end = snapshot->next + MIN_OF(snapshot->count - snapshot->next, READ_ROWS_MAX);
    for (; snapshot->next < end && out->size < limit; snapshot->next++) {
        visit(snapshot, snapshot->next, out);
    }
    return walk_was_over && out->size == 0 ? STATUS_END : STATUS_OK;
}
