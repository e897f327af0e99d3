#include "common/table/writes.h"

#include "common/table/eviction.h"
#include "common/table/table_private.h"
#include "common/table/walk.h"

enum {
    RESTORE_LOOKAHEAD = 12
};

/* Stores whole `values` in a row with 16-bit weights. */
static void row_pack(const struct table *table, struct row *row, const float *values, uint64_t step)
{
    size_t dim = table->spec.dim;
    uint64_t key = hash_draw(hash_draw(~table->init_key, step), row->id);
    precision_narrow(table->spec.precision, values, dim, key, (uint16_t *)row->values);
    copy_floats(row->values + table->weight_words, values + dim, table->floats - dim);
}

/* Readies the row that row_store_find gave for a change, or adds one if it gave none. Needs the
 * lock. NULL if out of memory. */
INLINE struct row *writable_row(struct table *table, uint32_t number, uint64_t id, uint64_t hash)
{
    const struct partition *partition = &table->store.partitions[partition_of_hash(hash)];
    if (number != ROW_NONE) {
        row_will_change(table, number);
        return row_store_at(&table->store, number);
    }
    if (partition->free_rows > 0) {
        row_will_change(table, partition->first_free);
    }
    number = row_store_add(&table->store, id, hash, ROW_NONE);
    return number == ROW_NONE ? NULL : row_store_at(&table->store, number);
}

static void trade(const struct table *table, float *row, const float *given, float scale)
{
    size_t dim = table->spec.dim;
    for (size_t i = 0; i < dim; i++) {
        /* Two trainers' differences could take a running variance below 0; a mean cannot. */
        row[i] += scale * (table->spec.averaged ? given[i] - row[i] : given[i]);
    }
    memcpy(row + dim, given + dim, (table->floats - dim) * sizeof(float));
}

enum status table_fail_full(const struct table *table, struct error *err)
{
    return FAIL(err, STATUS_NO_MEMORY, "table '%s' is out of memory at %llu rows; add servers",
                table->spec.name, (unsigned long long)table_row_count(table));
}

/* One call of table_write. */
struct writing {
    const struct table_update *update;
    size_t width;
    struct updater updater;
    struct partition_set grown;
    float *wide; /* Room for a whole row, if the table's weights have 16 bits. */
};

/* Needs the lock. The queues of eviction.c rely on it that no row gets a step in the past. */
static uint32_t step_to_record(const struct table *table, uint64_t step)
{
    uint64_t reached = table->evictions == NULL ? 0 : table->step;
    return (uint32_t)MAX_OF(step, reached);
}

/* Counts a sighting of an id that has no row. STATUS_AGAIN unless it is the one that admits it. */
static enum status admit(const struct table *table, const struct table_update *update, uint64_t id,
                         uint64_t hash)
{
    struct table *counts = update->counts;
    enum status status = STATUS_NO_MEMORY;
    struct row_lock *lock = row_store_lock(&counts->store, partition_of_hash(hash));
    uint32_t number = row_store_find(&counts->store, id, hash);
    struct row *row = writable_row(counts, number, id, hash);
    if (row != NULL) {
        bool is_new = number == ROW_NONE || has_expired(counts, counts->step, row->step);
        float count = is_new ? 1 : row->values[0] + 1;
        status = count >= (float)table->spec.admit_after ? STATUS_OK : STATUS_AGAIN;
        /* A spent count fades like any other: a threshold could not describe its removal. */
        row->values[0] = status == STATUS_OK ? 0 : count;
        row->step = step_to_record(counts, update->step);
    }
    row_unlock(lock);
    return status;
}

/* An async update may bring a step that the row has passed. */
static void fade(const struct table_spec *spec, const struct row *row, uint64_t step, float *values)
{
    int32_t age = (int32_t)((uint32_t)step - row->step);
    for (size_t i = 0; age > 0 && i < spec->dim; i++) {
        values[i] /= 1 + (float)age / (float)spec->fade_steps;
    }
}

/* Changes the weights and state at `values`, which are those of `row` unless it is new. */
static void change(const struct table *table, struct writing *writing, const struct row *row,
                   bool is_new, float *values, const float *given)
{
    const struct table_update *update = writing->update;
    if (is_new && update->kind != WRITE_WHOLE) {
        row_first_value(table, row->id, values, table->floats);
    }
    if (!is_new && table->spec.fade_steps != 0) {
        fade(&table->spec, row, update->step, values);
    }
    if (update->kind == WRITE_GRADIENT) {
        updater_apply(&writing->updater, values, given);
    } else if (update->kind == WRITE_TRADE) {
        bool is_contested = !is_new && (int32_t)(row->step - (uint32_t)update->read_step) > 0;
        trade(table, values, given, is_contested ? update->scale : 1);
    } else {
        copy_floats(values, given, writing->width);
    }
}

/* Needs the lock. False if out of memory. */
static bool write_row(struct table *table, struct writing *writing, const struct visit *visit,
                      const float *given)
{
    const struct table_update *update = writing->update;
    uint64_t id = visit->id;
    uint64_t hash = visit->hash;
    uint32_t number = row_store_find(&table->store, id, hash);
    bool is_absent = number == ROW_NONE;
    bool is_new =
        is_absent || has_expired(table, table->step, row_store_at(&table->store, number)->step);
    if ((update->kind == WRITE_FIRST && !is_new) || (is_absent && update->refuses_rows)) {
        return true;
    }
    if (is_new) {
        partition_set_add(&writing->grown, partition_of_hash(hash));
        enum status status = update->counts == NULL ? STATUS_OK : admit(table, update, id, hash);
        if (status != STATUS_OK) {
            return status == STATUS_AGAIN;
        }
    }
    struct row *row = writable_row(table, number, id, hash);
    if (row == NULL) {
        return false;
    }
    if (is_new && !is_absent) {
        table->expired++;
    }
    if (writing->wide == NULL) {
        change(table, writing, row, is_new, row->values, given);
    } else {
        if (!is_new) {
            row_unpack(table, row, writing->wide, table->floats);
        }
        change(table, writing, row, is_new, writing->wide, given);
        row_pack(table, row, writing->wide, update->step);
    }
    row->step = step_to_record(table, update->step);
    return true;
}

static bool write_rows(struct table *table, struct writing *writing, const struct walk *walk)
{
    const struct table *counts = writing->update->counts;
    for (const struct visit *visit = walk->first; counts != NULL && visit < walk->end; visit++) {
        __builtin_prefetch(row_store_home(&counts->store, visit->hash));
    }
    for (const struct visit *visit = walk->first; visit < walk->end; visit++) {
        walk_look_ahead(walk, visit);
        if (!write_row(table, writing, visit, walk->rows->values + visit->index * writing->width)) {
            return false;
        }
    }
    return true;
}

/* The same for gradients to a plain table, in one call of the optimizer. */
static bool write_plain_gradients(struct table *table, struct writing *writing,
                                  const struct walk *walk)
{
    struct row_change changes[WALK_GROUP_MAX];
    uint32_t numbers[WALK_GROUP_MAX];
    size_t count = (size_t)(walk->end - walk->first);
    size_t absent = 0;
    for (size_t i = 0; i < count; i++) {
        changes[i].gradient = walk->rows->values + walk->first[i].index * writing->width;
        __builtin_prefetch(changes[i].gradient);
        walk_look_ahead(walk, &walk->first[i]);
        numbers[i] = walk_find(walk, &walk->first[i]);
        absent += numbers[i] == ROW_NONE;
    }
    /* New rows lie side by side, so that they share no cache line with another thread's. */
    bool claims = writing->update->has_distinct_ids && absent > 0;
    uint32_t next = claims ? row_store_claim(&table->store, absent) : ROW_NONE;
    for (size_t i = 0; i < count; i++) {
        const struct visit *visit = &walk->first[i];
        uint32_t number = numbers[i];
        struct row *row;
        if (number == ROW_NONE && next != ROW_NONE) {
            bool is_added = row_store_add(&table->store, visit->id, visit->hash, next) != ROW_NONE;
            row = is_added ? row_store_at(&table->store, next++) : NULL;
        } else {
            number =
                number == ROW_NONE ? row_store_find(&table->store, visit->id, visit->hash) : number;
            row = writable_row(table, number, visit->id, visit->hash);
        }
        if (row == NULL) {
            return false;
        }
        if (number == ROW_NONE) {
            row_first_value(table, visit->id, row->values, table->floats);
        }
        row->step = (uint32_t)writing->update->step;
        changes[i].row = row->values;
    }
    writing->updater.apply_all(&writing->updater, changes, count);
    return true;
}

enum status table_write(struct table *table, const struct table_update *update,
                        const struct rows *rows, struct error *err)
{
    const struct table_spec *spec = &table->spec;
    float wide[3 * NARROW_DIM_MAX + 1];
    struct writing writing = {.update = update,
                              .width = table_write_width(spec, update->kind),
                              .wide = spec->precision == PRECISION_FP32 ? NULL : wide};
    updater_init(&writing.updater, &spec->optimizer, spec->dim, update->scale, table->level);
    writing.updater.lr = optimizer_rate(&spec->optimizer, update->step);
    bool is_plain = table_is_plain(table) && update->kind == WRITE_GRADIENT &&
                    !update->refuses_rows && spec->fade_steps == 0;
    size_t words = (table->store.row_bytes - sizeof(struct row)) / sizeof(float);
    bool has_memory = true;
    struct walk walk;
    walk_start(&walk, &table->store, rows, words, true);
    while (walk_next(&walk)) {
        has_memory = has_memory && (is_plain ? write_plain_gradients(table, &writing, &walk)
                                             : write_rows(table, &writing, &walk));
    }
    if (!has_memory) {
        return table_fail_full(table, err);
    }
    TRY(eviction_evict(table, &writing.grown, err));
    return update->counts == NULL ? STATUS_OK : eviction_evict(update->counts, &writing.grown, err);
}

enum status table_restore(struct table *table, const void *rows, size_t count, struct error *err)
{
    size_t row_bytes = table_row_bytes(&table->spec);
    for (size_t i = 0; i < count; i++) {
        const struct row *source = (const struct row *)((const uint8_t *)rows + i * row_bytes);
        if (i + RESTORE_LOOKAHEAD < count) {
            const uint8_t *ahead = (const uint8_t *)source + RESTORE_LOOKAHEAD * row_bytes;
            uint64_t hash = hash_mix(((const struct row *)ahead)->id);
            __builtin_prefetch(row_store_home(&table->store, hash));
        }
        uint64_t id = source->id;
        uint64_t hash = hash_mix(id);
        struct row_lock *lock = row_store_lock(&table->store, partition_of_hash(hash));
        struct row *row = writable_row(table, row_store_find(&table->store, id, hash), id, hash);
        if (row != NULL && table->spec.precision == PRECISION_FP32) {
            memcpy(row, source, row_bytes);
        } else if (row != NULL) {
            row->step = source->step;
            row_pack(table, row, source->values, source->step);
        }
        row_unlock(lock);
        if (row == NULL) {
            return table_fail_full(table, err);
        }
    }
    return STATUS_OK;
}
