#include "trainer/data/parse/row_item.h"

#include "common/base/hash.h"
#include "trainer/data/parse/towers.h"

static const uint64_t *open_ids(const struct entry_list *list)
{
    return (const uint64_t *)(const void *)(list->ids.data + list->ids.size) - list->in_row;
}

static enum status fail_unknown(const struct builder *builder, const struct layout *layout,
                                struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    const char *name = recipe->features.fields[recipe->item_id].name;
    struct bytes text =
        recipe->format != NULL
            ? line_find(&builder->line, name)
            : cells_at(&builder->cells, layout->inputs[layout->dense_count + recipe->item_id]);
    if (recipe->job->data.items.count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the item '%.*s' (%.200s) was not in the file when the candidates were listed",
                    QUOTED(text), name);
    }
    return FAIL(err, STATUS_INVALID,
                "the item '%.*s' (%.200s) is not in data.items, so no search could find it; add it "
                "to %.300s, or remove the row",
                QUOTED(text), name, recipe->job->data.items.items[0]);
}

static enum status note_history(struct builder *builder, struct error *err)
{
    struct batch_items *items = &builder->storage->items;
    size_t row = builder->storage->batch.rows;
    items->histories.size = items->history_starts[row] * sizeof(uint64_t);
    for (size_t field = 0; field < builder->recipe->features.field_count; field++) {
        const struct entry_list *list = &builder->entries.lists[field];
        if (list->in_row > 0 && towers_field_is_history(builder->recipe, field)) {
            buffer_append(&items->histories, open_ids(list), list->in_row * sizeof(uint64_t));
        }
    }
    items->history_starts[row + 1] = items->histories.size / sizeof(uint64_t);
    return items->histories.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status row_item_note(struct builder *builder, const struct layout *layout, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    const struct entry_list *list = &builder->entries.lists[recipe->item_id];
    uint64_t missing = hash_bytes("", 0, recipe->seeds[recipe->item_id]);
    /* A lone value keeps its id, which is the one that it has in a history. */
    uint64_t id = list->in_row == 0 ? missing : open_ids(list)[0];
    for (size_t i = 1; i < list->in_row; i++) {
        id = hash_draw(id, open_ids(list)[i]);
    }
    builder->storage->items.ids[builder->storage->batch.rows] = id;
    if (!builder->with_labels || layout == NULL) {
        return STATUS_OK;
    }
    if (id == missing) {
        return FAIL(err, STATUS_INVALID,
                    "the row has no item, as '%.200s' is empty; remove the row",
                    recipe->features.fields[recipe->item_id].name);
    }
    if (builder->candidates == NULL) {
        return STATUS_OK;
    }
    if (!id_set_has(builder->candidates, id)) {
        return fail_unknown(builder, layout, err);
    }
    return note_history(builder, err);
}

void row_item_finish(struct builder *builder)
{
    const struct features *features = &builder->recipe->features;
    struct batch_storage *storage = builder->storage;
    struct batch_items *items = &storage->items;
    size_t count = unique_add_field(&builder->unique, items->ids, storage->batch.rows, items->slots,
                                    items->distinct, 0);
    storage->fields[features->field_count] = (struct batch_field){.slots = items->slots};
    storage->tables[features->item_field->table] = (struct batch_table){items->distinct, count};
}
