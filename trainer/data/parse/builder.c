#include "trainer/data/parse/builder.h"

#include "trainer/data/parse/builder_readers.h"
#include "trainer/data/parse/number.h"
#include "trainer/data/parse/row_item.h"
#include "trainer/data/parse/slot_routes.h"

#include <stdlib.h>

enum status builder_init(struct builder *builder, const struct layout_request *request,
                         size_t batch_size, struct error *err)
{
    const struct recipe *recipe = recipe_of(request->features);
    size_t stride = recipe->is_plain ? batch_field_stride(batch_size, sizeof(uint64_t)) : 0;
    *builder = (struct builder){
        .recipe = recipe,
        .with_labels = request->with_labels,
        .kept = request->kept == NULL ? (struct conf_strings){0} : *request->kept,
        .route_counts =
            memory_aligned(recipe->routes == NULL ? 0 : recipe->routes->count, sizeof(uint32_t)),
        .plain_ids = memory_aligned(stride * recipe->features.field_count, sizeof(uint64_t)),
        .plain_stride = stride,
    };
    bool allocated = builder->route_counts != NULL && builder->plain_ids != NULL &&
                     entries_init(&builder->entries, recipe) &&
                     unique_init(&builder->unique, batch_size);
    return allocated ? STATUS_OK : FAIL_NO_MEMORY(err);
}

void builder_fini(struct builder *builder)
{
    cells_fini(&builder->cells);
    line_fini(&builder->line);
    entries_fini(&builder->entries);
    unique_fini(&builder->unique);
    free(builder->route_counts);
    free(builder->plain_ids);
}

void builder_start(struct builder *builder, struct batch *batch)
{
    struct batch_storage *storage = builder->storage = batch_storage_of(batch);
    batch->rows = 0;
    batch->labels = builder->with_labels ? storage->labels : NULL;
    buffer_clear(&storage->kept_text);
    buffer_clear(&storage->kept_ends);
    storage->kept_count = builder->kept.count;
    entries_start_batch(&builder->entries);
}

static void start_row(struct builder *builder)
{
    struct batch_storage *storage = builder->storage;
    ASSERT(storage->batch.rows < storage->capacity);
    storage->weights[storage->batch.rows] = 1;
    if (!builder->recipe->is_plain) {
        entries_start_row(&builder->entries);
    }
}

static struct bytes find_kept(const struct builder *builder, const struct layout *layout,
                              size_t index)
{
    return builder->recipe->format == NULL ? cells_at(&builder->cells, layout->kept[index])
                                           : line_find(&builder->line, builder->kept.items[index]);
}

/* A skipped row has no `layout`. */
static enum status end_row(struct builder *builder, const struct layout *layout, struct error *err)
{
    struct batch_storage *storage = builder->storage;
    if (builder->recipe->features.item_field != NULL) {
        TRY(row_item_note(builder, layout, err));
    }
    if (!builder->recipe->is_plain) {
        TRY(entries_end_row(&builder->entries, storage, err));
    }
    for (size_t i = 0; i < builder->kept.count; i++) {
        struct bytes text = layout == NULL ? text_bytes("") : find_kept(builder, layout, i);
        buffer_append(&storage->kept_text, text.data, text.size);
        buffer_append(&storage->kept_ends, &storage->kept_text.size, sizeof(size_t));
    }
    storage->skipped[storage->batch.rows++] = layout == NULL;
    return storage->kept_text.failed || storage->kept_ends.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status builder_hold(struct builder *builder, const struct layout *layout, struct bytes text,
                         struct error *err)
{
    start_row(builder);
    return builder->recipe->format == NULL ? builder_read_cells(builder, layout, text, err)
                                           : builder_read_line(builder, layout, text, err);
}

enum status builder_add(struct builder *builder, const struct layout *layout, struct bytes text,
                        struct error *err)
{
    TRY(builder_hold(builder, layout, text, err));
    return end_row(builder, layout, err);
}

enum status builder_add_mixed(struct builder *builder, const struct layout *layout,
                              struct bytes text, const struct builder *donor, const bool *takes,
                              struct error *err)
{
    TRY(builder_hold(builder, layout, text, err));
    const struct features *features = &builder->recipe->features;
    size_t row = builder->storage->batch.rows;
    size_t donor_row = donor->storage->batch.rows;
    size_t dense_count = features->dense_count;
    for (size_t i = 0; i < dense_count; i++) {
        if (takes[i]) {
            builder->storage->dense[row * dense_count + i] =
                donor->storage->dense[donor_row * dense_count + i];
        }
    }
    for (size_t i = 0; i < features->field_count; i++) {
        if (takes[dense_count + i] && builder->recipe->is_plain) {
            builder->plain_ids[i * builder->plain_stride + row] =
                donor->plain_ids[i * donor->plain_stride + donor_row];
        } else if (takes[dense_count + i]) {
            TRY(entries_replace(&builder->entries, i, &donor->entries, err));
        }
    }
    return end_row(builder, layout, err);
}

enum status builder_add_skipped(struct builder *builder, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    size_t row = builder->storage->batch.rows;
    size_t dense_count = recipe->features.dense_count;
    start_row(builder);
    memset(builder->storage->dense + row * dense_count, 0, dense_count * sizeof(float));
    for (size_t field = 0; recipe->is_plain && field < recipe->features.field_count; field++) {
        builder->plain_ids[field * builder->plain_stride + row] = recipe->seeds[field];
    }
    return end_row(builder, NULL, err);
}

static enum status finish_plain(struct builder *builder, struct error *err)
{
    struct batch_storage *storage = builder->storage;
    size_t fields = builder->recipe->features.field_count;
    size_t stride = batch_field_stride(storage->capacity, sizeof(uint32_t));
    if (!batch_reserve(storage, stride * fields)) {
        return FAIL_NO_MEMORY(err);
    }
    size_t count = 0;
    for (size_t field = 0; field < fields; field++) {
        uint32_t *slots = batch_slots(storage) + field * stride;
        storage->fields[field] = (struct batch_field){.slots = slots};
        count =
            unique_add_field(&builder->unique, builder->plain_ids + field * builder->plain_stride,
                             storage->batch.rows, slots, batch_ids(storage), count);
    }
    storage->tables[0] = (struct batch_table){batch_ids(storage), count};
    return STATUS_OK;
}

enum status builder_finish(struct builder *builder, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    struct batch_storage *storage = builder->storage;
    size_t rows = storage->batch.rows;
    if (recipe->job->data.dense_transform == TRANSFORM_LOG1P) {
        number_log1p(storage->dense, rows * recipe->features.dense_count);
    } else if (recipe->job->data.dense_transform == TRANSFORM_QUANTILE) {
        number_encoding_apply(&recipe->numbers, &recipe->features, storage->dense, rows,
                              storage->encoded);
    }
    int any_weight = 0;
    for (size_t row = 0; row < rows; row++) {
        any_weight |= storage->weights[row] != 1;
    }
    storage->batch.weights = any_weight ? storage->weights : NULL;
    if (recipe->features.item_field != NULL) {
        row_item_finish(builder);
    }
    return recipe->is_plain ? finish_plain(builder, err)
                            : entries_finish(&builder->entries, &builder->unique, storage, err);
}
