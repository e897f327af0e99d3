#include "common/table/eviction.h"
#include "common/table/table_private.h"
#include "common/table/walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    INDEX_BYTES_PER_ROW = 12
};

size_t table_read_width(const struct table_spec *spec, enum table_read kind)
{
    return kind == READ_WHOLE ? table_spec_floats(spec) : spec->dim;
}

size_t table_write_width(const struct table_spec *spec, enum table_write kind)
{
    return kind == WRITE_TRADE || kind == WRITE_WHOLE ? table_spec_floats(spec) : spec->dim;
}

static bool values_are_sound(const struct table_spec *spec, enum table_write kind,
                             const struct rows *rows)
{
    size_t width = table_write_width(spec, kind);
    if (width == spec->dim) {
        return gradient_is_sound(rows->values, rows->count * width);
    }
    /* The state holds squares, so it may be as large as any float. */
    bool sound = floats_are_finite(rows->values, rows->count * width);
    for (size_t i = 0; sound && i < rows->count; i++) {
        sound = gradient_is_sound(rows->values + i * width, spec->dim);
    }
    return sound;
}

enum status rows_check_sound(const struct schema *schema, enum table_write kind,
                             const struct rows *rows, struct error *err)
{
    for (size_t t = 0; t < schema->count; t++) {
        if (!values_are_sound(&schema->tables[t], kind, &rows[t])) {
            return FAIL(err, STATUS_DIVERGED, "an update to '%s' is not finite, or is too large",
                        schema->tables[t].name);
        }
    }
    return STATUS_OK;
}

struct table *table_create(const struct table_spec *spec)
{
    struct table *table = memory_aligned(1, sizeof *table);
    if (table == NULL) {
        return NULL;
    }
    table->spec = *spec;
    table->floats = table_spec_floats(spec);
    table->init_key = hash_draw(spec->seed, hash_name(spec->name));
    table->level = cpu_level();
    table->weight_words = spec->precision == PRECISION_FP32 ? spec->dim : (spec->dim + 1) / 2;
    size_t words = table->weight_words + table->floats - spec->dim;
    if (!row_store_init(&table->store, sizeof(struct row) + words * sizeof(float)) ||
        !eviction_init(table)) {
        table_destroy(table);
        return NULL;
    }
    return table;
}

void table_destroy(struct table *table)
{
    if (table != NULL) {
        eviction_fini(table);
        row_store_fini(&table->store);
        free(table);
    }
}

void table_clear(struct table *table)
{
    ASSERT(table->evictions == NULL);
    row_store_clear(&table->store);
}

uint64_t table_row_count(const struct table *table)
{
    uint64_t free_rows = table->store.free_rows;
    return table->store.count - free_rows;
}

uint64_t table_growth_bytes(const struct table *table, size_t rows)
{
    return rows == 0 ? 0
                     : rows * (table->store.row_bytes + INDEX_BYTES_PER_ROW) +
                           row_store_doubling_bytes(&table->store, rows);
}

uint64_t table_mapping_bytes(const struct table *table, size_t rows)
{
    return rows == 0 ? 0 : row_store_mapping_bytes(&table->store, rows);
}

uint64_t table_bytes(const struct table *table)
{
    return row_store_bytes(&table->store);
}

void row_first_value(const struct table *table, uint64_t id, float *values, size_t width)
{
    const struct table_spec *spec = &table->spec;
    uint64_t key = hash_draw(table->init_key, id);
    float range = (float)spec->init_range;
    for (size_t i = 0; i < spec->dim; i++) {
        values[i] = i < spec->random_dim ? range * hash_signed_unit(hash_draw(key, i)) : 0;
    }
    if (width > spec->dim) {
        optimizer_first_state(&spec->optimizer, spec->dim, values + spec->dim);
    }
}

static void read_absent(const struct table *table, enum table_read kind, uint64_t id, float *values,
                        size_t width)
{
    size_t dim = table->spec.dim;
    if (kind != READ_SERVING && kind != READ_MARKED && table->spec.admit_after <= 1) {
        row_first_value(table, id, values, width);
        return;
    }
    memset(values, 0, dim * sizeof(float));
    if (kind == READ_MARKED) {
        values[0] = NAN;
    }
    if (width > dim) {
        optimizer_first_state(&table->spec.optimizer, dim, values + dim);
    }
}

INLINE void read_rows(struct table *table, enum table_read kind, const struct rows *rows,
                      bool plain)
{
    struct row_store *store = &table->store;
    size_t width = table_read_width(&table->spec, kind);
    size_t words = width - table->spec.dim + table->weight_words;
    uint64_t step = plain ? 0 : table->step;
    struct walk walk;
    walk_start(&walk, store, rows, words, false);
    while (walk_next(&walk)) {
        for (const struct visit *visit = walk.first, *end = walk.end; visit < end; visit++) {
            walk_look_ahead(&walk, visit);
            float *values = rows->values + visit->index * width;
            uint32_t number =
                plain ? walk_find(&walk, visit) : row_store_find(store, visit->id, visit->hash);
            const struct row *row = number == ROW_NONE ? NULL : row_store_at(store, number);
            if (number == ROW_NONE || (!plain && has_expired(table, step, row->step))) {
                read_absent(table, kind, visit->id, values, width);
            } else if (plain) {
                copy_floats(values, row->values, width);
            } else {
                row_unpack(table, row, values, width);
            }
        }
    }
}

void table_read(struct table *table, enum table_read kind, const struct rows *rows)
{
    if (table_is_plain(table)) {
        read_rows(table, kind, rows, true);
    } else {
        read_rows(table, kind, rows, false);
    }
}

size_t table_count_homeless(struct table *table, const struct rows *rows)
{
    struct row_store *store = &table->store;
    uint32_t housed[PARTITION_COUNT] = {0};
    size_t count = 0;
    struct walk walk;
    walk_start(&walk, store, rows, 0, false);
    while (walk_next(&walk)) {
        for (const struct visit *visit = walk.first; visit < walk.end; visit++) {
            walk_look_ahead(&walk, visit);
            size_t p = partition_of_hash(visit->hash);
            count += row_store_find(store, visit->id, visit->hash) == ROW_NONE &&
                     ++housed[p] > store->partitions[p].free_rows;
        }
    }
    return count;
}
