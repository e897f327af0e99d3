/* A row of a format that has columns. Declared in builder.h. */
#include "trainer/data/parse/builder_readers.h"
#include "trainer/data/parse/id_text.h"
#include "trainer/data/parse/number.h"
#include "trainer/data/parse/row_cells.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Only in delimited text is a cell's place that of a column in the file. */
static enum status blame(enum status status, const struct layout *layout, uint32_t column,
                         const char *name, struct error *err)
{
    if (status == STATUS_OK) {
        return status;
    }
    return layout->split == NULL && column < layout->column_count
               ? FAIL_WRAP(err, status, "column %" PRIu32 " (%s)", column + 1, name)
               : FAIL_WRAP(err, status, "column '%.200s'", name);
}

static enum status read_labels(const struct builder *builder, const struct layout *layout,
                               struct error *err)
{
    const struct job *job = builder->recipe->job;
    struct batch_storage *storage = builder->storage;
    size_t row = storage->batch.rows;
    float *values = builder_labels(builder);
    for (size_t i = 0; i < layout->label_count; i++) {
        const struct job_label *label = &builder->recipe->labels[i];
        struct bytes cell = cells_at(&builder->cells, layout->labels[i]);
        unsigned digit = *(const uint8_t *)cell.data - (unsigned)'0';
        if (cell.size == 1 && digit <= 1 && !label_is_mapped(label)) {
            values[i] = (float)digit;
        } else {
            TRY(blame(value_label(&job->data, label, cell, layout->decimal_mark, &values[i], err),
                      layout, layout->labels[i], label->name, err));
        }
    }
    if (layout->weight == LAYOUT_ABSENT) {
        return STATUS_OK;
    }
    struct bytes cell = cells_at(&builder->cells, layout->weight);
    return blame(value_weight(cell, layout->decimal_mark, &storage->weights[row], err), layout,
                 layout->weight, job->data.weight, err);
}

static enum status read_dense(const struct builder *builder, const struct layout *layout,
                              struct error *err)
{
    const struct features *features = &builder->recipe->features;
    size_t count = features->dense_count;
    float *dense = builder->storage->dense + builder->storage->batch.rows * count;
    size_t done =
        layout->decimal_mark == DECIMAL_COMMA || layout->has_vectors || layout->has_unread_inputs
            ? 0
            : number_parse_cells(&builder->cells, layout->inputs, count, dense);
    for (size_t i = done, size; i < count; i += size) {
        if (layout->inputs[i] == LAYOUT_ABSENT) {
            size = 1;
            dense[i] = builder->recipe->missing_number;
            continue;
        }
        struct bytes cell = cells_at(&builder->cells, layout->inputs[i]);
        size = layout->has_vectors ? layout_vector_size(layout, i, count) : 1;
        enum status status = size > 1 || (cell.size > 0 && *(const char *)cell.data == '[')
                                 ? value_vector(cell, size, &dense[i], err)
                                 : value_number(cell, layout->decimal_mark, &dense[i], err);
        TRY(blame(status, layout, layout->inputs[i], features->dense_names[i], err));
        for (size_t part = i; part < i + size; part++) {
            dense[part] = isnan(dense[part]) ? builder->recipe->missing_number : dense[part];
        }
    }
    /* An empty cell has read as 0. A sum, since a branch on that could not be predicted. */
    const float additions[] = {0, builder->recipe->missing_number};
    for (size_t i = 0; isnan(additions[1]) && i < done; i++) {
        dense[i] += additions[cells_at(&builder->cells, layout->inputs[i]).size == 0];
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

/* As hash_plain, where some fields have no column. */
static void hash_some(const struct builder *builder, const uint32_t *columns)
{
    const struct recipe *recipe = builder->recipe;
    uint64_t *id = builder->plain_ids + builder->storage->batch.rows;
    for (size_t i = 0; i < recipe->features.field_count; i++) {
        struct bytes cell =
            columns[i] == LAYOUT_ABSENT ? text_bytes("") : cells_at(&builder->cells, columns[i]);
        id[i * builder->plain_stride] = value_is_missing(cell)
                                            ? XXH3_64bits_withSeed("", 0, recipe->seeds[i])
                                            : id_of_text(recipe->job, cell, recipe->seeds[i]);
    }
}

static enum status read_fields(struct builder *builder, const struct layout *layout,
                               struct bytes row, struct error *err)
{
    const struct features *features = &builder->recipe->features;
    const uint32_t *columns = layout->inputs + features->dense_count;
    if (builder->recipe->is_plain) {
        (layout->has_unread_inputs ? hash_some : hash_plain)(builder, columns);
        return STATUS_OK;
    }
    for (size_t i = 0, taken = 0; i < features->field_count; i++) {
        if (taken < layout->prepared_ids && layout->prepared_fields[taken].field == i) {
            uint64_t id;
            memcpy(&id, (const char *)row.data + taken++ * sizeof id, sizeof id);
            TRY(entries_add_id(&builder->entries, i, id, err));
        } else if (columns[i] != LAYOUT_ABSENT) {
            struct bytes cell = cells_at(&builder->cells, columns[i]);
            bool is_list = columns[i] < layout->named_count && layout->named[columns[i]].is_list;
            enum status status = is_list ? entries_add_list(&builder->entries, i, cell, err)
                                         : entries_add_text(&builder->entries, i, cell, 1,
                                                            layout->decimal_mark, err);
            TRY(blame(status, layout, columns[i], features->fields[i].name, err));
        }
    }
    return STATUS_OK;
}

/* These two take what a packed row has prepared. */
static enum status copy_numbers(const struct builder *builder, const struct layout *layout,
                                struct bytes row, struct error *err)
{
    size_t count = layout->prepared_numbers;
    float *dense = builder->storage->dense + builder->storage->batch.rows * count;
    memcpy(dense, (const char *)row.data + layout->prepared_ids * sizeof(uint64_t),
           count * sizeof *dense);
    int any_infinite = 0;
    const float missing = builder->recipe->missing_number;
    for (size_t i = 0; i < count; i++) {
        dense[i] = isnan(dense[i]) ? missing : dense[i];
        any_infinite |= fabsf(dense[i]) > FLT_MAX;
    }
    for (size_t i = 0; any_infinite && i < count; i++) {
        if (isinf(dense[i])) {
            error_set(err, "the value is not a finite number that fits a float; make it null");
            return blame(STATUS_INVALID, layout, 0, builder->recipe->features.dense_names[i], err);
        }
    }
    return STATUS_OK;
}

static void copy_ids(const struct builder *builder, size_t count, struct bytes row)
{
    ASSERT(builder->recipe->is_plain);
    size_t stride = builder->plain_stride;
    uint64_t *id = builder->plain_ids + builder->storage->batch.rows;
    for (size_t i = 0; i < count; i++) {
        memcpy(&id[i * stride], (const char *)row.data + i * sizeof *id, sizeof *id);
    }
}

enum status builder_read_cells(struct builder *builder, const struct layout *layout,
                               struct bytes text, struct error *err)
{
    TRY(row_cells_split(builder->recipe, layout, text, &builder->cells, err));
    if (builder->with_labels) {
        TRY(read_labels(builder, layout, err));
    }
    if (builder_drops_row(builder)) {
        return STATUS_END;
    }
    TRY(layout->prepared_numbers > 0 ? copy_numbers(builder, layout, text, err)
                                     : read_dense(builder, layout, err));
    if (layout->prepared_ids == 0 || !builder->recipe->is_plain) {
        return read_fields(builder, layout, text, err);
    }
    copy_ids(builder, layout->prepared_ids, text);
    return STATUS_OK;
}
