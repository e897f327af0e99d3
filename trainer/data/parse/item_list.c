#include "trainer/data/parse/item_list.h"

#include "trainer/data/parse/recipe.h"

#include <stdlib.h>

/* A dense column has only `values`, and the same count of them for each item. */
struct item_input {
    bool is_held;
    struct buffer starts; /* Of size_t: [items + 1], among the entries. */
    struct buffer ids, values;
};

enum status item_list_init(struct item_list *list, const struct features *features,
                           const bool *unread, struct error *err)
{
    size_t count = features->dense_count + features->field_count;
    *list = (struct item_list){.inputs = calloc(count, sizeof *list->inputs)};
    if (list->inputs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    list->input_count = count;
    for (size_t i = 0; i < count; i++) {
        list->inputs[i].is_held = !unread[i];
        buffer_append(&list->inputs[i].starts, &(size_t){0}, sizeof(size_t));
    }
    return STATUS_OK;
}

void item_list_fini(struct item_list *list)
{
    for (size_t i = 0; i < list->input_count; i++) {
        buffer_fini(&list->inputs[i].starts);
        buffer_fini(&list->inputs[i].ids);
        buffer_fini(&list->inputs[i].values);
    }
    free(list->inputs);
    buffer_fini(&list->ids);
    id_set_fini(&list->set);
    *list = (struct item_list){0};
}

static void copy_entries(struct item_input *input, const struct batch_field *field,
                         const uint64_t *ids, size_t row)
{
    size_t end = field->offsets == NULL ? row + 1 : field->offsets[row + 1];
    for (size_t i = field->offsets == NULL ? row : field->offsets[row]; i < end; i++) {
        buffer_append(&input->ids, &ids[field->slots[i]], sizeof *ids);
        buffer_append(&input->values, &(float){field->values == NULL ? 1 : field->values[i]},
                      sizeof(float));
    }
    buffer_append(&input->starts, &(size_t){input->ids.size / sizeof *ids}, sizeof(size_t));
}

static void copy_row(struct item_list *list, const struct features *features,
                     const struct batch *batch, size_t row)
{
    const float *dense = batch->dense + row * features_dense_width(features);
    for (size_t i = 0; i < list->input_count; i++) {
        struct item_input *input = &list->inputs[i];
        if (input->is_held && i < features->dense_count) {
            buffer_append(&input->values, dense + features_dense_start(features, i),
                          features_dense_inputs(features, i) * sizeof *dense);
        } else if (input->is_held) {
            size_t field = i - features->dense_count;
            copy_entries(input, &batch->fields[field],
                         batch->tables[features->fields[field].table].ids, row);
        }
    }
}

enum status item_list_add(struct item_list *list, const struct features *features,
                          const struct batch *batch, struct error *err)
{
    if (list->count + batch->rows >= UINT32_MAX / 2) {
        return FAIL(err, STATUS_INVALID, "there are too many items to search them all exactly");
    }
    list->ids.size = list->count * sizeof(uint64_t);
    bool failed = buffer_extend(&list->ids, (batch->rows + 1) * sizeof(uint64_t)) == NULL;
    list->set.ids = (uint64_t *)(void *)list->ids.data;
    for (size_t row = 0; row < batch->rows && !failed; row++) {
        failed = !id_set_add(&list->set, &batch_items_of(batch)->ids[row], 1, &(uint32_t){0});
        if (list->set.count > list->count) {
            copy_row(list, features, batch, row);
            list->count++;
        }
    }
    for (const struct item_input *at = list->inputs; at < list->inputs + list->input_count; at++) {
        failed |= at->starts.failed || at->ids.failed || at->values.failed;
    }
    return failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static size_t start_of(const struct item_input *input, size_t item)
{
    return input->is_held ? ((const size_t *)(const void *)input->starts.data)[item] : 0;
}

static void fill_dense(const struct item_list *list, const struct features *features, size_t first,
                       struct batch *batch)
{
    for (size_t i = 0; i < features->dense_count; i++) {
        size_t bytes = features_dense_inputs(features, i) * sizeof(float);
        float *column = (float *)batch->dense + features_dense_start(features, i);
        for (size_t row = 0; list->inputs[i].is_held && row < batch->rows; row++) {
            memcpy(column + row * features_dense_width(features),
                   list->inputs[i].values.data + (first + row) * bytes, bytes);
        }
    }
}

enum status item_list_fill(const struct item_list *list, const struct features *features,
                           size_t first, size_t count, struct batch *batch, struct error *err)
{
    struct batch_storage *storage = batch_storage_of(batch);
    const struct item_input *inputs = list->inputs + features->dense_count;
    size_t entries = 0;
    for (size_t field = 0; field < features->field_count; field++) {
        entries += start_of(&inputs[field], first + count) - start_of(&inputs[field], first);
    }
    if (entries > JOB_BATCH_CELLS_MAX || !batch_reserve(storage, entries)) {
        return FAIL_NO_MEMORY(err);
    }
    batch->rows = count;
    fill_dense(list, features, first, batch);
    memset(storage->tables, 0, features->table_count * sizeof *storage->tables);
    storage->fields[features->field_count] = (struct batch_field){.slots = storage->items.slots};
    for (size_t i = 0, at = 0; i < features->field_count; i++) {
        size_t field = recipe_of(features)->order[i];
        const struct item_input *input = &inputs[field];
        struct batch_table *table = &storage->tables[features->fields[field].table];
        table->ids = table->ids == NULL ? batch_ids(storage) + at : table->ids;
        uint32_t *offsets = batch_offsets(storage, field);
        float *values = (float *)(void *)storage->values.data;
        storage->fields[field] =
            (struct batch_field){offsets, batch_slots(storage) + at, values + at};
        size_t start = start_of(input, first);
        for (size_t row = 1; row <= count; row++) {
            offsets[row] = (uint32_t)(start_of(input, first + row) - start);
        }
        for (size_t entry = start; entry < start + offsets[count]; entry++, at++) {
            batch_slots(storage)[at] = (uint32_t)table->count++;
            batch_ids(storage)[at] = ((const uint64_t *)(const void *)input->ids.data)[entry];
            values[at] = ((const float *)(const void *)input->values.data)[entry];
        }
    }
    return STATUS_OK;
}
