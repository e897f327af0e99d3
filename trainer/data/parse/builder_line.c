/* A row of a line format. Declared in builder.h. */
#include "trainer/data/parse/builder_readers.h"
#include "trainer/data/parse/folder_columns.h"
#include "trainer/data/parse/slot_routes.h"

#include <math.h>

/* `place` counts the values that the route has had before this one. */
static enum status take_item(struct builder *builder, const struct slot_route *route,
                             const struct line_item *item, size_t place, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    float number = item->value;
    if (route->is_number && (!recipe->format->has_values || item->word_bytes > 0)) {
        TRY(value_number(item->text, DECIMAL_POINT, &number, err));
    }
    if (route->is_label || route->is_weight) {
        *(route->is_label ? &builder->label_slots[route->label] : &builder->line.weight) =
            item->text;
        if (place > 0) {
            return FAIL(err, STATUS_INVALID,
                        "a row has one label and one weight, but this has more");
        }
    }
    if (place < route->dense.count) {
        size_t row_start = builder->storage->batch.rows * recipe->features.dense_count;
        builder->storage->dense[row_start + route->dense.first + place] =
            isnan(number) ? recipe->missing_number : number;
    }
    if (route->fields.count == 0) {
        return STATUS_OK;
    }
    size_t field = route->fields.first + MIN_OF(place, route->fields.count - 1);
    return recipe->rules[field].has_buckets
               ? entries_add_bucket(&builder->entries, field, number, 1, err)
               : entries_add_text(&builder->entries, field, item->text, item->value, DECIMAL_POINT,
                                  err);
}

/* A dense slot may be left out whole. With only a part of it, nobody knows which part. */
static enum status check_dense_counts(const struct builder *builder, struct error *err)
{
    const struct routes *routes = builder->recipe->routes;
    for (size_t i = 0; routes->has_numbers && i < routes->count; i++) {
        const struct slot_route *route = &routes->items[i];
        size_t count = builder->route_counts[i];
        if (route->dense.count > 0 && count > 0 && count != route->dense.count) {
            return FAIL(err, STATUS_INVALID,
                        "'%.*s' has %zu values, but data.dense has room for %zu; name N values as "
                        "%.*s.1..%.*s.N",
                        QUOTED(route->name), count, route->dense.count, QUOTED(route->name),
                        QUOTED(route->name));
        }
    }
    return STATUS_OK;
}

static enum status read_label(const struct builder *builder, size_t index, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    const struct job_label *label = &recipe->labels[index];
    bool is_slot = !recipe->format->has_values;
    struct bytes text = is_slot ? builder->label_slots[index] : builder->line.label;
    if (text.size == 0 && is_slot && !label->is_one_of_several) {
        return FAIL(err, STATUS_INVALID,
                    "there is no slot '%.200s'; name the label's in data.label", label->name);
    }
    enum status status = value_label(&recipe->job->data, label, text, DECIMAL_POINT,
                                     &builder_labels(builder)[index], err);
    return status != STATUS_OK && label->is_one_of_several
               ? FAIL_WRAP(err, status, "slot '%.200s'", label->name)
               : status;
}

static enum status read_labels(const struct builder *builder, const struct layout *layout,
                               struct error *err)
{
    const struct job *job = builder->recipe->job;
    const struct line *line = &builder->line;
    struct batch_storage *storage = builder->storage;
    for (size_t i = 0; i < layout->label_count; i++) {
        TRY(read_label(builder, i, err));
    }
    if (line->weight.size == 0 && (job->data.weight == NULL || !layout->needs_weights)) {
        return STATUS_OK;
    }
    return value_weight(line->weight, DECIMAL_POINT, &storage->weights[storage->batch.rows], err);
}

/* In a row to predict the label is not read, so a line of CSV would pass for a label alone. */
static enum status check_unread_label(const struct builder *builder, struct error *err)
{
    const struct line *line = &builder->line;
    float number;
    if (line->count > 0 || line->tag.size > 0 ||
        value_number(line->label, DECIMAL_POINT, &number, err) == STATUS_OK ||
        (builder->recipe->features.label_count > 0 && builder->recipe->labels->positive.count > 0 &&
         !text_has(line->label, ','))) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "'%.*s' is neither a label nor features; give the rows in the training format",
                QUOTED(line->label));
}

static enum status add_folder_items(struct builder *builder, const struct layout *layout,
                                    struct error *err)
{
    for (size_t i = 0; i < folder_cell_count(&layout->folder_cells); i++) {
        const struct folder_cell *cell = folder_cell_at(&layout->folder_cells, i);
        /* Where a number is wanted, it is read from the text, as that of a word is. */
        struct line_item item = {cell->key, cell->value, 1, (uint32_t)cell->value.size};
        if (cell->value.size > 0 && line_find(&builder->line, cell->key.data).size == 0) {
            TRY(line_add(&builder->line, item, err));
            builder->line.items = (const void *)builder->line.storage.data;
        }
    }
    return STATUS_OK;
}

enum status builder_read_line(struct builder *builder, const struct layout *layout,
                              struct bytes text, struct error *err)
{
    const struct recipe *recipe = builder->recipe;
    const struct line *line = &builder->line;
    size_t dense_count = recipe->features.dense_count;
    for (size_t i = 0; i < layout->label_count; i++) {
        builder->label_slots[i] = text_bytes("");
    }
    builder->line.lacks_label_slots = layout->lacks_label_slots;
    builder->line.has_label_weight = layout->has_label_weights;
    TRY(line_split(&builder->line, &recipe->job->data, text, err));
    TRY(add_folder_items(builder, layout, err));
    /* A format with values leaves out its zeros. */
    float absent = recipe->format->has_values ? 0 : recipe->missing_number;
    for (size_t i = 0; i < dense_count; i++) {
        builder->storage->dense[builder->storage->batch.rows * dense_count + i] = absent;
    }
    memset(builder->route_counts, 0, recipe->routes->count * sizeof(uint32_t));
    for (size_t i = 0; i < line->count; i++) {
        const struct slot_route *route = routes_find_item(recipe, &line->items[i]);
        if (route == NULL) {
            continue;
        }
        size_t place = builder->route_counts[route - recipe->routes->items]++;
        enum status status = take_item(builder, route, &line->items[i], place, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "slot '%.*s'", QUOTED(route->name));
        }
    }
    TRY(check_dense_counts(builder, err));
    if (!builder->with_labels) {
        return check_unread_label(builder, err);
    }
    TRY(read_labels(builder, layout, err));
    return builder_drops_row(builder) ? STATUS_END : STATUS_OK;
}
