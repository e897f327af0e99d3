/* A lookup misses the cache twice: on the bucket, then on the row. So each turn of the loop asks
 * for one id's bucket and an earlier one's row, and reads a still earlier one. Asking for many
 * at once is slower. */
#include "common/table/owned_rows.h"

#include "common/table/table_private.h"

enum {
    LOOKAHEAD = 32,
    GROUP_MAX = 256,
    PREFETCH_BYTES_MAX = 4 * CACHE_LINE_BYTES
};

/* Row 0 stands in for ROW_NONE, which saves a branch that cannot be predicted. So the store must
 * have a row. */
static inline void prefetch_row(const struct row_store *store, uint32_t number)
{
    const uint8_t *row = (const uint8_t *)row_store_at(store, number == ROW_NONE ? 0 : number);
    size_t bytes = MIN_OF(store->row_bytes, PREFETCH_BYTES_MAX);
    for (size_t at = 0; at < bytes - 1; at += CACHE_LINE_BYTES) {
        __builtin_prefetch(row + at);
    }
    __builtin_prefetch(row + bytes - 1);
}

void table_read_owned(struct table *table, const struct rows *rows, uint32_t *numbers)
{
    if (!table_is_plain(table)) {
        table_read(table, READ_TRAINING, rows);
        return;
    }
    const struct row_store *store = &table->store;
    const uint64_t *ids = rows->ids;
    size_t width = table->spec.dim;
    size_t count = rows->count;
    bool has_rows = store->count > 0;
    for (size_t turn = 0; turn < count + 2 * LOOKAHEAD; turn++) {
        if (turn < count) {
            __builtin_prefetch(row_store_home(store, hash_mix(ids[turn])));
        }
        size_t i = turn - LOOKAHEAD;
        if (i < count) {
            numbers[i] = row_store_guess(store, hash_mix(ids[i]));
            if (has_rows) {
                prefetch_row(store, numbers[i]);
            }
        }
        i -= LOOKAHEAD;
        if (i >= count) {
            continue;
        }
        if (numbers[i] == ROW_NONE || row_store_at(store, numbers[i])->id != ids[i]) {
            numbers[i] = row_store_find(store, ids[i], hash_mix(ids[i]));
        }
        if (numbers[i] == ROW_NONE) {
            row_first_value(table, ids[i], rows->values + i * width, width);
        } else {
            copy_floats(rows->values + i * width, row_store_at(store, numbers[i])->values, width);
        }
    }
}

/* They lie side by side, so that they share no cache line with another thread's. */
static bool add_absent_rows(struct table *table, const uint64_t *ids, uint32_t *numbers,
                            size_t count)
{
    struct row_store *store = &table->store;
    uint32_t absent[GROUP_MAX];
    size_t absent_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        absent[absent_count] = i;
        absent_count += numbers[i] == ROW_NONE;
    }
    for (size_t i = 0; i < absent_count; i++) {
        uint64_t hash = hash_mix(ids[absent[i]]);
        __builtin_prefetch(row_store_home(store, hash));
        __builtin_prefetch(&store->partitions[partition_of_hash(hash)]);
    }
    uint32_t next = absent_count == 0 ? 0 : row_store_claim(store, absent_count);
    for (size_t i = 0; i < absent_count; i++, next++) {
        uint64_t id = ids[absent[i]];
        if (next == ROW_NONE || row_store_add(store, id, hash_mix(id), next) == ROW_NONE) {
            return false;
        }
        row_first_value(table, id, row_store_at(store, next)->values, table->floats);
        numbers[absent[i]] = next;
    }
    return true;
}

enum status table_write_owned(struct table *table, const struct table_update *update,
                              const struct rows *rows, uint32_t *numbers, struct error *err)
{
    /* A save's thread reads the rows, under their locks. */
    if (!table_is_plain(table) || table->spec.fade_steps != 0 || table->snapshot != NULL) {
        return table_write(table, update, rows, err);
    }
    const struct table_spec *spec = &table->spec;
    struct updater updater;
    updater_init(&updater, &spec->optimizer, spec->dim, update->scale, table->level);
    updater.lr = optimizer_rate(&spec->optimizer, update->step);
    for (size_t first = 0; first < rows->count; first += GROUP_MAX) {
        size_t count = MIN_OF(rows->count - first, GROUP_MAX);
        if (!add_absent_rows(table, rows->ids + first, numbers + first, count)) {
            return table_fail_full(table, err);
        }
        struct row_change changes[GROUP_MAX];
        for (size_t i = 0; i < count; i++) {
            if (first + i + LOOKAHEAD < rows->count) {
                prefetch_row(&table->store, numbers[first + i + LOOKAHEAD]);
            }
            struct row *row = row_store_at(&table->store, numbers[first + i]);
            row->step = (uint32_t)update->step;
            changes[i] = (struct row_change){.row = row->values,
                                             .gradient = rows->values + (first + i) * spec->dim};
        }
        updater.apply_all(&updater, changes, count);
    }
    return STATUS_OK;
}
