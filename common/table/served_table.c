/* Only one thread changes a table, so it takes the locks to write, and none to look. */
#include "common/table/served_table.h"

#include "common/table/coldest.h"
#include "common/table/walk.h"

#include <math.h>
#include <stdlib.h>

enum {
    LOOKAHEAD = 8,
    /* One look at a partition queues from 1/32 to 1/16 of it, so it pays for many deletions. */
    QUEUE_SHARE = 32,
    QUEUE_MIN = 8
};

/* A partition's coldest rows at the last look, in order. All its other rows are warmer than the
 * last of these. One that has been written or deleted since is passed over. */
struct cold_queue {
    struct row_key *keys;
    size_t next, end;
};

struct served_table {
    struct table_spec spec;
    size_t stored_bytes; /* Of a row in a checkpoint. */
    size_t weight_words;
    struct row *narrowed; /* Room for one row. */
    struct cold_queue queues[PARTITION_COUNT];
    struct row_store store;
};

struct table_patch {
    struct served_table *table;
    enum patch_kind kind;
    uint64_t step;
    /* A bit for each of the table's row numbers, or NULL if no row is deleted. A number that is
     * used again belongs to one of the patch's own rows, which readers prefer. */
    uint64_t *deleted;
    size_t deleted_words;
    struct deletion_threshold thresholds[PARTITION_COUNT];
    struct row_store store;
};

struct served_table *served_table_create(const struct table_spec *spec)
{
    struct served_table *table = memory_aligned(1, sizeof *table);
    if (table == NULL) {
        return NULL;
    }
    table->spec = *spec;
    table->stored_bytes = table_row_bytes(spec);
    table->weight_words = spec->precision == PRECISION_FP32 ? spec->dim : (spec->dim + 1) / 2;
    size_t row_bytes = sizeof(struct row) + table->weight_words * sizeof(float);
    table->narrowed = calloc(1, row_bytes);
    if (table->narrowed == NULL || !row_store_init(&table->store, row_bytes)) {
        served_table_destroy(table);
        return NULL;
    }
    return table;
}

void served_table_destroy(struct served_table *table)
{
    if (table == NULL) {
        return;
    }
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        free(table->queues[partition].keys);
    }
    row_store_fini(&table->store);
    free(table->narrowed);
    free(table);
}

bool served_table_fits(const struct served_table *table, const struct table_spec *spec)
{
    return table->spec.dim == spec->dim && table->spec.precision == spec->precision &&
           table->stored_bytes == table_row_bytes(spec);
}

uint64_t served_table_bytes(const struct served_table *table)
{
    return row_store_bytes(&table->store);
}

static enum status fail_full(const struct served_table *table, struct error *err)
{
    return FAIL(err, STATUS_NO_MEMORY, "there is no memory for the rows of table '%s'",
                table->spec.name);
}

/* The row at that offset of a checkpoint's block, in the table's form until the next call. It
 * prefetches for a later one. */
static const struct row *take_row(struct served_table *table, struct bytes rows, size_t at)
{
    const uint8_t *start = (const uint8_t *)rows.data + at;
    if (rows.size - at > LOOKAHEAD * table->stored_bytes) {
        const struct row *later = (const struct row *)(start + LOOKAHEAD * table->stored_bytes);
        __builtin_prefetch(row_store_home(&table->store, hash_mix(later->id)));
    }
    const struct row *row = (const struct row *)start;
    if (table->spec.precision == PRECISION_FP32) {
        return row;
    }
    /* The weights were widened from these 16 bits, so nothing is rounded. */
    memcpy(table->narrowed, row, sizeof *row);
    precision_narrow(table->spec.precision, row->values, table->spec.dim, 0,
                     (uint16_t *)table->narrowed->values);
    return table->narrowed;
}

/* In place of any row with its id. False if out of memory. */
static bool store_row(struct row_store *store, const struct row *row, uint64_t hash)
{
    uint32_t number = row_store_find(store, row->id, hash);
    struct row_lock *lock = row_store_lock(store, partition_of_hash(hash));
    if (number == ROW_NONE) {
        number = row_store_add(store, row->id, hash, ROW_NONE);
    }
    if (number != ROW_NONE) {
        memcpy(row_store_at(store, number), row, store->row_bytes);
    }
    row_unlock(lock);
    return number != ROW_NONE;
}

enum status served_table_add(struct served_table *table, struct bytes rows, struct error *err)
{
    for (size_t at = 0; at < rows.size; at += table->stored_bytes) {
        const struct row *row = take_row(table, rows, at);
        if (!store_row(&table->store, row, hash_mix(row->id))) {
            return fail_full(table, err);
        }
    }
    return STATUS_OK;
}

static bool is_deleted(const struct table_patch *patch, uint32_t number)
{
    return number / 64 < patch->deleted_words && (patch->deleted[number / 64] >> number % 64 & 1);
}

static void copy_weights(const struct served_table *table, const struct row *row, float *values)
{
    if (table->spec.precision == PRECISION_FP32) {
        copy_floats(values, row->values, table->spec.dim);
    } else {
        precision_widen(table->spec.precision, (const uint16_t *)row->values, table->spec.dim,
                        values);
    }
}

void served_table_read(struct served_table *table, struct table_patch *patch,
                       const struct rows *rows)
{
    size_t dim = table->spec.dim;
    struct walk walk;
    walk_start(&walk, &table->store, rows, table->weight_words, false);
    while (walk_next(&walk)) {
        for (const struct visit *visit = walk.first; visit < walk.end; visit++) {
            walk_look_ahead(&walk, visit);
            float *values = rows->values + visit->index * dim;
            uint32_t number = row_store_find(&table->store, visit->id, visit->hash);
            if (number == ROW_NONE || (patch != NULL && is_deleted(patch, number))) {
                memset(values, 0, dim * sizeof *values);
                values[0] = NAN;
            } else {
                copy_weights(table, row_store_at(&table->store, number), values);
            }
        }
    }
    /* A finished patch never changes, so it needs no locks. */
    for (size_t i = 0; patch != NULL && i < rows->count; i++) {
        uint32_t number = row_store_find(&patch->store, rows->ids[i], hash_mix(rows->ids[i]));
        if (number != ROW_NONE) {
            copy_weights(table, row_store_at(&patch->store, number), rows->values + i * dim);
        }
    }
}

static bool make_bitmap(struct table_patch *patch)
{
    size_t words = patch->table->store.count / 64 + 1;
    patch->deleted = calloc(words, sizeof *patch->deleted);
    patch->deleted_words = patch->deleted == NULL ? 0 : words;
    return patch->deleted != NULL;
}

static void set_deleted(struct table_patch *patch, uint32_t number, bool deleted)
{
    uint64_t *word = &patch->deleted[number / 64];
    uint64_t bit = UINT64_C(1) << number % 64;
    *word = deleted ? *word | bit : *word & ~bit;
}

struct table_patch *table_patch_create(struct served_table *table, enum patch_kind kind,
                                       uint64_t step)
{
    struct table_patch *patch = memory_aligned(1, sizeof *patch);
    if (patch == NULL) {
        return NULL;
    }
    patch->table = table;
    patch->kind = kind;
    patch->step = step;
    if (!row_store_init(&patch->store, table->store.row_bytes) ||
        (kind == PATCH_WHOLE && !make_bitmap(patch))) {
        table_patch_destroy(patch);
        return NULL;
    }
    for (uint32_t number = 0; kind == PATCH_WHOLE && number < table->store.count; number++) {
        set_deleted(patch, number, !row_store_glimpse(&table->store, number).is_free);
    }
    return patch;
}

void table_patch_destroy(struct table_patch *patch)
{
    if (patch != NULL) {
        row_store_fini(&patch->store);
        free(patch->deleted);
        free(patch);
    }
}

/* Whether the patch needs this row of a whole table. If not, the table's own stays. */
static bool note_whole_row(struct table_patch *patch, const struct row *row, uint64_t hash)
{
    const struct row_store *store = &patch->table->store;
    uint32_t number = row_store_find(store, row->id, hash);
    if (number == ROW_NONE || memcmp(row_store_at(store, number), row, store->row_bytes) != 0) {
        return true;
    }
    set_deleted(patch, number, false);
    return false;
}

/* Whether a later increment has deleted or replaced the row. */
static bool is_outdated(const struct table_patch *patch, const struct row *row, uint64_t hash)
{
    return threshold_covers(patch->thresholds[partition_of_hash(hash)], patch->step, row->id,
                            row->step) ||
           row_store_find(&patch->store, row->id, hash) != ROW_NONE;
}

enum status table_patch_add(struct table_patch *patch, struct bytes rows, struct error *err)
{
    for (size_t at = 0; at < rows.size; at += patch->table->stored_bytes) {
        const struct row *row = take_row(patch->table, rows, at);
        uint64_t hash = hash_mix(row->id);
        bool is_needed = patch->kind == PATCH_WHOLE ? note_whole_row(patch, row, hash)
                                                    : !is_outdated(patch, row, hash);
        if (is_needed && !store_row(&patch->store, row, hash)) {
            return fail_full(patch->table, err);
        }
    }
    return STATUS_OK;
}

void table_patch_delete(struct table_patch *patch, const struct deletion_threshold *thresholds,
                        uint64_t step)
{
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        patch->thresholds[p] =
            threshold_merge(patch->thresholds[p], thresholds[p], patch->step - step);
    }
}

/* Marks the queued rows that the threshold covers, and counts them. False if it covers them all. */
static bool mark_queued(struct table_patch *patch, size_t partition, size_t *marked)
{
    const struct row_store *store = &patch->table->store;
    struct cold_queue *queue = &patch->table->queues[partition];
    *marked = 0;
    for (size_t i = queue->next; i < queue->end; i++) {
        struct row_key key = queue->keys[i];
        if (!threshold_covers(patch->thresholds[partition], patch->step, key.id, key.step)) {
            return true;
        }
        uint32_t number = row_store_find(store, key.id, hash_mix(key.id));
        if (number != ROW_NONE && row_store_at(store, number)->step == key.step) {
            set_deleted(patch, number, true);
            ++*marked;
        } else if (*marked == 0) {
            queue->next = i + 1; /* A marked one stays queued: the patch may yet be dropped. */
        }
    }
    return false;
}

/* False if out of memory. */
static bool mark_covered(struct table_patch *patch, size_t partition)
{
    const struct row_store *store = &patch->table->store;
    struct cold_queue *queue = &patch->table->queues[partition];
    size_t rows = store->partitions[partition].rows;
    size_t share = rows / QUEUE_SHARE;
    for (size_t marked; !mark_queued(patch, partition, &marked) && marked < rows;) {
        size_t count = MIN_OF(2 * marked + QUEUE_MIN + share + stagger(partition, share), rows);
        struct row_key *keys = realloc(queue->keys, count * sizeof *keys);
        if (keys == NULL) {
            return false;
        }
        *queue = (struct cold_queue){keys, 0, 0};
        if (!coldest_find(store, partition, patch->step, keys, count)) {
            return false;
        }
        queue->end = count;
    }
    return true;
}

/* One of the patch's own rows. It prefetches the table's for a later one. */
static const struct row *own_row(const struct table_patch *patch, uint32_t number)
{
    const struct row_store *store = &patch->table->store;
    if (patch->store.count - number > 2 * (uint64_t)LOOKAHEAD) {
        uint64_t far = hash_mix(row_store_at(&patch->store, number + 2 * LOOKAHEAD)->id);
        __builtin_prefetch(row_store_home(store, far));
        uint32_t near =
            row_store_guess(store, hash_mix(row_store_at(&patch->store, number + LOOKAHEAD)->id));
        if (near != ROW_NONE) {
            __builtin_prefetch(row_store_at(store, near));
        }
    }
    return row_store_at(&patch->store, number);
}

enum status table_patch_finish(struct table_patch *patch, uint64_t *row_count, struct error *err)
{
    const struct row_store *store = &patch->table->store;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        if (patch->thresholds[p].age != 0 &&
            ((patch->deleted == NULL && !make_bitmap(patch)) || !mark_covered(patch, p))) {
            return fail_full(patch->table, err);
        }
    }
    *row_count = store->count - store->free_rows;
    for (uint32_t i = 0; i < patch->store.count; i++) {
        uint64_t id = own_row(patch, i)->id;
        uint32_t number = row_store_find(store, id, hash_mix(id));
        if (number == ROW_NONE) {
            ++*row_count;
        } else if (is_deleted(patch, number)) {
            set_deleted(patch, number, false);
        }
    }
    for (size_t word = 0; word < patch->deleted_words; word++) {
        *row_count -= (uint64_t)__builtin_popcountll(patch->deleted[word]);
    }
    return STATUS_OK;
}

static void remove_deleted(struct table_patch *patch)
{
    struct row_store *store = &patch->table->store;
    for (size_t word = 0; word < patch->deleted_words; word++) {
        for (uint64_t left = patch->deleted[word]; left != 0; left &= left - 1) {
            uint32_t number = (uint32_t)(word * 64 + (size_t)__builtin_ctzll(left));
            struct row_glimpse row = row_store_glimpse(store, number);
            if (!row.is_free) {
                struct row_lock *lock = row_store_lock(store, partition_of_hash(hash_mix(row.id)));
                row_store_remove(store, number);
                row_unlock(lock);
            }
        }
    }
}

enum status table_patch_apply(struct table_patch *patch, struct error *err)
{
    struct served_table *table = patch->table;
    remove_deleted(patch); /* First, so that the new rows take their memory. */
    for (uint32_t i = 0; i < patch->store.count; i++) {
        const struct row *row = own_row(patch, i);
        uint64_t hash = hash_mix(row->id);
        struct cold_queue *queue = &table->queues[partition_of_hash(hash)];
        if (queue->next < queue->end && is_colder((struct row_key){row->id, row->step},
                                                  queue->keys[queue->end - 1], patch->step)) {
            queue->next = queue->end;
        }
        if (!store_row(&table->store, row, hash)) {
            return fail_full(table, err);
        }
    }
    return STATUS_OK;
}
