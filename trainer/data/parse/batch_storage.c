#include "trainer/data/parse/batch_storage.h"

#include "trainer/data/parse/number_encoding.h"

#include <stdlib.h>

static bool allocate_items(struct batch_items *items, size_t rows)
{
    items->ids = memory_aligned(rows, sizeof *items->ids);
    items->distinct = memory_aligned(rows, sizeof *items->distinct);
    items->slots = memory_aligned(rows, sizeof *items->slots);
    items->history_starts = memory_aligned(rows + 1, sizeof *items->history_starts);
    return items->ids != NULL && items->distinct != NULL && items->slots != NULL &&
           items->history_starts != NULL;
}

struct batch *batch_create(const struct features *features, size_t batch_size)
{
    struct batch_storage *storage = calloc(1, sizeof *storage);
    if (storage == NULL) {
        return NULL;
    }
    size_t fields = features_batch_fields(features);
    storage->capacity = batch_size;
    storage->offset_stride = batch_field_stride(batch_size + 1, sizeof(uint32_t));
    storage->labels = memory_aligned(batch_size * MAX_OF(features->label_count, 1), sizeof(float));
    storage->weights = memory_aligned(batch_size, sizeof(float));
    storage->skipped = memory_aligned(batch_size, sizeof(bool));
    storage->dense = memory_aligned(batch_size * features->dense_count, sizeof(float));
    bool is_encoded = features->dense_starts != NULL;
    size_t inputs = is_encoded ? batch_size * features_dense_width(features) : 0;
    storage->encoded = memory_aligned(inputs + NUMBER_ENCODING_SPARE_FLOATS, sizeof(float));
    storage->offsets = memory_aligned(storage->offset_stride * fields, sizeof(uint32_t));
    storage->fields = memory_aligned(fields, sizeof(struct batch_field));
    storage->tables = memory_aligned(features->table_count + 1, sizeof(struct batch_table));
    if (storage->labels == NULL || storage->weights == NULL || storage->skipped == NULL ||
        storage->dense == NULL || storage->encoded == NULL || storage->offsets == NULL ||
        storage->fields == NULL || storage->tables == NULL || !batch_reserve(storage, 1) ||
        (features->item_field != NULL && !allocate_items(&storage->items, batch_size))) {
        batch_destroy(&storage->batch);
        return NULL;
    }
    storage->batch = (struct batch){.dense = is_encoded ? storage->encoded : storage->dense,
                                    .fields = storage->fields,
                                    .tables = storage->tables};
    return &storage->batch;
}

bool batch_reserve(struct batch_storage *storage, size_t entries)
{
    return buffer_reserve(&storage->slots, entries * sizeof(uint32_t)) &&
           buffer_reserve(&storage->values, entries * sizeof(float)) &&
           buffer_reserve(&storage->ids, entries * sizeof(uint64_t));
}

void batch_destroy(struct batch *batch)
{
    if (batch == NULL) {
        return;
    }
    struct batch_storage *storage = batch_storage_of(batch);
    free(storage->labels);
    free(storage->dense);
    free(storage->encoded);
    free(storage->weights);
    free(storage->skipped);
    free(storage->offsets);
    free(storage->tables);
    buffer_fini(&storage->slots);
    buffer_fini(&storage->values);
    buffer_fini(&storage->ids);
    free(storage->fields);
    free(storage->items.ids);
    free(storage->items.distinct);
    free(storage->items.slots);
    free(storage->items.history_starts);
    buffer_fini(&storage->items.histories);
    buffer_fini(&storage->kept_ends);
    buffer_fini(&storage->kept_text);
    free(storage);
}

bool batch_row_is_skipped(const struct batch *batch, size_t row)
{
    ASSERT(row < batch->rows);
    return ((const struct batch_storage *)batch)->skipped[row];
}

struct bytes batch_kept_text(const struct batch *batch, size_t row, size_t column)
{
    const struct batch_storage *storage = (const struct batch_storage *)batch;
    ASSERT(row < batch->rows && column < storage->kept_count);
    const size_t *ends = (const void *)storage->kept_ends.data;
    size_t index = row * storage->kept_count + column;
    size_t start = index == 0 ? 0 : ends[index - 1];
    size_t size = ends[index] - start;
    return (struct bytes){size == 0 ? (const void *)"" : storage->kept_text.data + start, size};
}
