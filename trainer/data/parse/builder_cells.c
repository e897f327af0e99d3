/* A row of TSV or CSV. Declared in builder.h. */
#include "trainer/data/parse/builder.h"
#include "trainer/data/parse/delimited_row.h"
#include "trainer/data/parse/id_text.h"
#include "trainer/data/parse/number.h"

#include <inttypes.h>
#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static enum status blame(enum status status, uint32_t column, const char *name, struct error *err)
{
    return status == STATUS_OK
               ? status
               : FAIL_WRAP(err, status, "column %" PRIu32 " (%s)", column + 1, name);
}

static enum status read_label(const struct builder *builder, const struct layout *layout,
                              struct error *err)
{
    const struct job *job = builder->recipe->job;
    struct batch_storage *storage = builder->storage;
    size_t row = storage->batch.rows;
    struct bytes cell = cells_at(&builder->cells, layout->label);
    unsigned digit = *(const uint8_t *)cell.data - (unsigned)'0';
    if (cell.size == 1 && digit <= 1 && !value_labels_are_mapped(job)) {
        storage->labels[row] = (float)digit;
    } else {
        TRY(blame(value_label(job, cell, layout->decimal_mark, &storage->labels[row], err),
                  layout->label, job->data.label, err));
    }
    if (layout->weight == LAYOUT_ABSENT) {
        return STATUS_OK;
    }
    cell = cells_at(&builder->cells, layout->weight);
    return blame(value_weight(cell, layout->decimal_mark, &storage->weights[row], err),
                 layout->weight, job->data.weight, err);
}

static enum status read_dense(const struct builder *builder, const struct layout *layout,
                              struct error *err)
{
    const struct features *features = &builder->recipe->features;
    size_t count = features->dense_count;
    float *dense = builder->storage->dense + builder->storage->batch.rows * count;
    size_t done = layout->decimal_mark == DECIMAL_COMMA || layout->has_vectors
                      ? 0
                      : number_parse_cells(&builder->cells, layout->inputs, count, dense);
    for (size_t i = done, size; i < count; i += size) {
        struct bytes cell = cells_at(&builder->cells, layout->inputs[i]);
        size = layout->has_vectors ? layout_vector_size(layout, i, count) : 1;
        enum status status = size > 1 || (cell.size > 0 && *(const char *)cell.data == '[')
                                 ? value_vector(cell, size, &dense[i], err)
                                 : value_number(cell, layout->decimal_mark, &dense[i], err);
        TRY(blame(status, layout->inputs[i], features->dense_names[i], err));
        dense[i] = isnan(dense[i]) ? 0 : dense[i];
    }
    return STATUS_OK;
}

/* Flattened, so that XXH3's code for short inputs is inlined into the loop; kept apart from its
 * caller, so that the loop has the registers to itself. */
__attribute__((flatten, noinline)) static void hash_plain(const struct builder *builder,
                                                          const uint32_t *columns)
{
    const struct cells cells = builder->cells;
    const uint64_t *seeds = builder->recipe->seeds;
    size_t stride = builder->plain_stride;
    uint64_t *id = builder->plain_ids + builder->storage->batch.rows;
    for (size_t i = 0, count = builder->recipe->features.field_count; i < count; i++) {
        struct bytes cell = cells_at(&cells, columns[i]);
        /* With the commonest length as a constant, most of the hash's setup folds away. */
        if (__builtin_expect(cell.size == 8 && !id_text_has_punctuation(cell.data, 8), 1)) {
            id[i * stride] = XXH3_64bits_withSeed(cell.data, 8, seeds[i]);
        } else if (cell.size <= 16 && !id_text_may_differ(cell)) {
            id[i * stride] = XXH3_64bits_withSeed(cell.data, cell.size, seeds[i]);
        } else {
            cell.size = value_is_missing(cell) ? 0 : cell.size;
            id[i * stride] = id_of_text(builder->recipe->job, cell, seeds[i]);
        }
    }
}

static enum status read_fields(struct builder *builder, const struct layout *layout,
                               struct error *err)
{
    const struct features *features = &builder->recipe->features;
    const uint32_t *columns = layout->inputs + features->dense_count;
    if (builder->recipe->is_plain) {
        hash_plain(builder, columns);
        return STATUS_OK;
    }
    for (size_t i = 0; i < features->field_count; i++) {
        if (columns[i] != LAYOUT_ABSENT) {
            struct bytes cell = cells_at(&builder->cells, columns[i]);
            TRY(blame(entries_add_text(&builder->entries, i, cell, 1, layout->decimal_mark, err),
                      columns[i], features->fields[i].name, err));
        }
    }
    return STATUS_OK;
}

enum status builder_read_cells(struct builder *builder, const struct layout *layout,
                               struct bytes text, struct bytes *kept, struct error *err)
{
    struct cells *cells = &builder->cells;
    TRY(delimited_row_split(builder->recipe, layout, text, cells, err));
    if (builder->with_labels) {
        TRY(read_label(builder, layout, err));
    }
    if (layout->kept != LAYOUT_ABSENT) {
        *kept = cells_at(cells, layout->kept);
    }
    TRY(read_dense(builder, layout, err));
    return read_fields(builder, layout, err);
}
