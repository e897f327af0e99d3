#include "trainer/run/workers/slice.h"

#include "common/table/table.h"
#include "common/table/weight_unit.h"
#include "trainer/data/feed.h"

#include <stdlib.h>

enum {
    PASSES_MAX = 4
};

static bool lay_out(struct slice_table *table, size_t count, size_t width, size_t parts)
{
    buffer_clear(&table->storage);
    size_t words = (4 + width) * count + parts + 3;
    table->ids = buffer_extend(&table->storage, words * sizeof(uint32_t));
    if (table->ids == NULL) {
        return false;
    }
    table->places = (uint32_t *)(table->ids + count);
    table->starts = table->places + count + 1;
    table->numbers = table->starts + parts + 2;
    table->gradients = (float *)(table->numbers + count);
    return true;
}

/* With few parts, a counting sort would wait on the same counters again and again. */
static void sort_by_passes(struct slice_table *table, const struct batch_table *given, size_t parts)
{
    const uint32_t *owners = table->numbers;
    uint32_t *places = table->places;
    uint32_t at = 0;
    for (uint32_t part = 0; part < parts; part++) {
        table->starts[part] = at;
        for (uint32_t i = 0, count = (uint32_t)given->count; i < count; i++) {
            places[at] = i;
            at += owners[i] == part;
        }
    }
    table->starts[parts] = at;
}

static void sort_by_counting(struct slice_table *table, const struct batch_table *given,
                             size_t parts)
{
    uint32_t *starts = table->starts; /* starts[part + 1] is that part's cursor. */
    memset(starts, 0, (parts + 2) * sizeof *starts);
    for (size_t i = 0; i < given->count; i++) {
        starts[table->numbers[i] + 2]++;
    }
    for (size_t part = 2; part <= parts; part++) {
        starts[part] += starts[part - 1];
    }
    for (size_t i = 0; i < given->count; i++) {
        table->places[starts[table->numbers[i] + 1]++] = (uint32_t)i;
    }
}

static void sort(struct slice_table *table, const struct batch_table *given, struct division parts)
{
    uint32_t *owners = table->numbers; /* Until their own values come. */
    for (size_t i = 0; i < given->count; i++) {
        owners[i] = (uint32_t)part_of_id(given->ids[i], parts);
    }
    (parts.count <= PASSES_MAX ? sort_by_passes : sort_by_counting)(table, given, parts.count);
    for (size_t i = 0; i < given->count; i++) {
        table->ids[i] = given->ids[table->places[i]];
    }
}

enum status slice_sort(struct slice *slice, const struct parameters *parameters,
                       struct division parts, struct error *err)
{
    slice->weight = slice->batch->rows == 0 ? 0 : batch_weight(slice->batch);
    if (slice->tables == NULL &&
        (slice->tables = calloc(parameters->sparse_tables + 1, sizeof *slice->tables)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        struct batch_table given =
            slice->weight > 0 ? slice->batch->tables[t] : (struct batch_table){0};
        if (!lay_out(&slice->tables[t], given.count, parameters->schema.tables[t].dim,
                     parts.count)) {
            return FAIL_NO_MEMORY(err);
        }
        sort(&slice->tables[t], &given, parts);
    }
    return STATUS_OK;
}

struct rows slice_part(const struct slice *slice, size_t table, size_t part, size_t width)
{
    const struct slice_table *own = &slice->tables[table];
    size_t first = own->starts[part];
    return (struct rows){own->ids + first, own->gradients + first * width,
                         own->starts[part + 1] - first};
}

void slice_gather(const struct slice *slice, size_t table, size_t part, size_t width,
                  const float *fetched, float *rows)
{
    const struct slice_table *own = &slice->tables[table];
    const uint32_t *places = own->places;
    const uint32_t *numbers = own->numbers;
    for (size_t i = own->starts[part], end = own->starts[part + 1]; i < end; i++) {
        copy_floats(rows + places[i] * width, fetched + numbers[i] * width, width);
    }
}

enum status slice_keep_gradients(struct slice *slice, const struct parameters *parameters,
                                 const struct program_output *output, double unit,
                                 struct error *err)
{
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        const struct table_spec *spec = &parameters->schema.tables[t];
        const uint32_t *places = slice->tables[t].places;
        const float *given = output->row_gradients[t];
        struct rows rows = {NULL, slice->tables[t].gradients, slice->batch->tables[t].count};
        for (size_t i = 0, width = spec->dim; i < rows.count; i++) {
            copy_floats(rows.values + i * width, given + places[i] * width, width);
        }
        weight_unit_convert(rows.values, rows.count * spec->dim, output->unit, unit);
        TRY(rows_check_sound(&(struct schema){(struct table_spec *)spec, 1}, WRITE_GRADIENT, &rows,
                             err));
    }
    return STATUS_OK;
}

void slice_fini(struct slice *slice, const struct parameters *parameters)
{
    for (size_t t = 0; slice->tables != NULL && t < parameters->sparse_tables; t++) {
        buffer_fini(&slice->tables[t].storage);
    }
    free(slice->tables);
    batch_destroy(slice->batch);
}
