#include "trainer/serve/request_columns.h"

#include "trainer/data/format/json_cells.h"
#include "trainer/data/parse/slot_routes.h"

#include <stdio.h>
#include <stdlib.h>

/* A record is the row's values. */
static enum status split(const struct layout *layout, struct bytes record, struct cells *cells,
                         struct error *err)
{
    return json_cells_make(layout, record.data, cells, err);
}

/* One column may feed several inputs. `name` must outlive the columns. */
static struct request_column *add_column(struct request_columns *columns, const char *name)
{
    size_t place = name_index_add(&columns->layout->index, text_bytes(name), columns->count);
    if (place == columns->count) {
        name_index_add(&columns->loose, text_bytes(name), place);
        columns->layout->named[place] = (struct named_column){.name = name, .type = ""};
        columns->items[columns->count++] = (struct request_column){.name = name};
    }
    return &columns->items[place];
}

static struct request_column *add_input(struct request_columns *columns, size_t input,
                                        const char *name)
{
    struct request_column *column = add_column(columns, name);
    columns->layout->inputs[input] = (uint32_t)(column - columns->items);
    return column;
}

static enum status add_numbers(struct request_columns *columns, struct error *err)
{
    const struct features *features = columns->setup->features;
    for (size_t first = 0, count; first < features->dense_count; first += count) {
        count = routes_count_parts(features->dense_names + first, features->dense_count - first);
        count = MAX_OF(count, 1);
        bool is_read = false;
        for (size_t i = first; i < first + count; i++) {
            is_read |= request_columns_read(columns, i);
        }
        if (!is_read) {
            continue;
        }
        struct request_column *vector = NULL;
        if (count > 1) {
            struct bytes slot = routes_slot_of(features->dense_names[first]);
            const char *name = arena_printf(&columns->layout->arena, "%.*s", (int)slot.size,
                                            (const char *)slot.data);
            if (name == NULL) {
                return FAIL_NO_MEMORY(err);
            }
            vector = add_column(columns, name);
            *vector = (struct request_column){
                .name = name, .is_number = true, .part_count = count, .first_input = first};
            columns->layout->has_vectors = true;
        }
        for (size_t i = first; i < first + count; i++) {
            struct request_column *column = add_input(columns, i, features->dense_names[i]);
            column->is_number = true;
            column->vector = vector;
            columns->dense_columns[i] = columns->layout->inputs[i];
        }
    }
    return STATUS_OK;
}

static void add_fields(struct request_columns *columns)
{
    const struct features *features = columns->setup->features;
    for (size_t i = 0; i < features->field_count; i++) {
        const struct field_rule *rule = &recipe_of(features)->rules[i];
        size_t input = features->dense_count + i;
        if (rule->crossed_count > 0 || !request_columns_read(columns, input)) {
            continue;
        }
        struct request_column *column = add_input(columns, input, features->fields[i].name);
        column->is_list = rule->split != 0;
        column->is_number |= rule->has_buckets && !column->is_list;
        columns->layout->named[column - columns->items].refuses_lists = !column->is_list;
    }
}

enum status request_columns_init(struct request_columns *columns, const struct setup *setup,
                                 const bool *unread, struct error *err)
{
    const struct features *features = setup->features;
    size_t most = 2 * features->dense_count + features->field_count + 1;
    struct layout *layout =
        layout_create(&(struct layout_request){.job = setup->job, .features = features});
    *columns = (struct request_columns){.setup = setup,
                                        .unread = unread,
                                        .items = calloc(most, sizeof *columns->items),
                                        .values = calloc(most, sizeof *columns->values),
                                        .are_lines = recipe_of(features)->format != NULL,
                                        .dense_columns = calloc(most, sizeof(uint32_t)),
                                        .layout = layout,
                                        .successors = calloc(most + 1, sizeof(size_t))};
    if (columns->items == NULL || columns->values == NULL || columns->successors == NULL ||
        columns->dense_columns == NULL || layout == NULL ||
        (layout->named = calloc(most, sizeof *layout->named)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(name_index_init(&layout->index, &exact_names, most, err));
    TRY(name_index_init(&columns->loose, &value_loose_names, most, err));
    if (columns->are_lines) {
        add_column(columns, LINE_COLUMN);
        return STATUS_OK;
    }
    layout->has_unread_inputs = unread != NULL;
    for (size_t i = 0; i < layout->input_count; i++) {
        layout->inputs[i] = LAYOUT_ABSENT;
    }
    TRY(add_numbers(columns, err));
    add_fields(columns);
    layout->split = split;
    layout->named_count = columns->count;
    layout->column_count = (uint32_t)columns->count;
    return STATUS_OK;
}

void request_columns_fini(struct request_columns *columns)
{
    free(columns->items);
    free(columns->values);
    free(columns->dense_columns);
    free(columns->successors);
    layout_destroy(columns->layout);
    name_index_fini(&columns->loose);
    buffer_fini(&columns->text);
    buffer_fini(&columns->line);
}

size_t request_columns_find(const struct request_columns *columns, struct bytes name)
{
    struct name_entry found = name_index_find(&columns->layout->index, name);
    found = found.count > 0 ? found : name_index_find(&columns->loose, name);
    return found.count > 0 && (found.count == 1 || bytes_equal(found.name, name)) ? found.first
                                                                                  : columns->count;
}

void request_columns_start_row(struct request_columns *columns)
{
    memset(columns->values, 0, columns->count * sizeof *columns->values);
    columns->last = columns->count;
    columns->unknown_key[0] = '\0';
}

void request_columns_set(struct request_columns *columns, size_t column, struct json_entry value)
{
    value.name = (struct bytes){columns->items[column].name, 0};
    columns->values[column] = value;
    columns->last = column;
}

static bool is_named(const struct request_column *column, struct bytes name)
{
    const char *own = column->name;
    for (size_t i = 0; i < name.size; i++) {
        if (own[i] != ((const char *)name.data)[i] || own[i] == '\0') {
            return false;
        }
    }
    return own[name.size] == '\0';
}

enum status request_columns_take(void *context, const struct json_entry *member, struct error *err)
{
    (void)err;
    struct request_columns *columns = context;
    /* Most rows have the keys of the one before, in the same order. */
    size_t *guess = &columns->successors[columns->last];
    if (!is_named(&columns->items[*guess], member->name)) {
        size_t column = request_columns_find(columns, member->name);
        if (column == columns->count) {
            if (columns->unknown_key[0] == '\0' && columns->last == columns->count) {
                snprintf(columns->unknown_key, sizeof columns->unknown_key, "%.*s",
                         QUOTED(member->name));
            }
            return STATUS_OK;
        }
        /* The exact spelling wins, so that a row may have both `id` and `ID`. */
        if (columns->values[column].name.data != NULL &&
            !is_named(&columns->items[column], member->name)) {
            return STATUS_OK;
        }
        *guess = column;
    }
    request_columns_set(columns, *guess, *member);
    return STATUS_OK;
}

static enum status end_line(struct request_columns *columns, struct bytes *record,
                            struct error *err)
{
    buffer_clear(&columns->text);
    enum status status = json_scan_text(columns->values[0], &columns->text, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "a row of this model is a line in its training format");
    }
    const char *text = (const char *)columns->text.data;
    size_t size = columns->text.size;
    while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == '\r')) {
        size--;
    }
    TRY(cells_copy_padded(&columns->line, (struct bytes){text, size}, err));
    *record = buffer_bytes(&columns->line);
    struct layout_request request = {.job = columns->setup->job,
                                     .features = columns->setup->features};
    layout_place_slots(&request, *record, columns->layout);
    return STATUS_OK;
}

/* Has the vector's inputs read from its own column, or else from those of its parts. */
static void place_vector(struct request_columns *columns, size_t place)
{
    struct request_column *vector = &columns->items[place];
    struct json_entry *value = &columns->values[place];
    if (value->shape == SHAPE_OBJECT) {
        *value = (struct json_entry){0};
    }
    const uint32_t *parts = columns->dense_columns + vector->first_input;
    bool has_parts = false;
    for (size_t i = 0; i < vector->part_count; i++) {
        has_parts |= columns->values[parts[i]].name.data != NULL;
    }
    vector->absences += !has_parts && value->name.data == NULL;
    for (size_t i = 0; i < vector->part_count; i++) {
        columns->layout->inputs[vector->first_input + i] =
            has_parts && value->shape == SHAPE_NULL ? parts[i] : (uint32_t)place;
    }
}

enum status request_columns_end_row(struct request_columns *columns, const struct layout **layout,
                                    struct bytes *record, struct error *err)
{
    *layout = columns->layout;
    if (columns->are_lines) {
        return end_line(columns, record, err);
    }
    if (columns->last == columns->count && columns->unknown_key[0] != '\0') {
        return FAIL(err, STATUS_INVALID,
                    "the row has '%s', but none of the columns that are read, such as '%.200s'",
                    columns->unknown_key, columns->items[0].name);
    }
    for (size_t i = 0; i < columns->count; i++) {
        struct request_column *column = &columns->items[i];
        columns->layout->named[i].is_list = columns->values[i].shape == SHAPE_ARRAY;
        if (column->part_count > 0) {
            place_vector(columns, i);
        } else {
            column->absences += columns->values[i].name.data == NULL && column->vector == NULL;
        }
    }
    *record = (struct bytes){columns->values, columns->count * sizeof *columns->values};
    return STATUS_OK;
}
