#include "trainer/data/parse/named_columns.h"

#include "trainer/data/parse/recipe.h"

#include <stdlib.h>

const struct named_column *names_at(const struct layout *layout, uint32_t place)
{
    return place < layout->named_count ? &layout->named[place] : NULL;
}

static int compare_fields(const void *field, const void *prepared)
{
    size_t a = *(const size_t *)field;
    size_t b = ((const struct prepared_field *)prepared)->field;
    return (a > b) - (a < b);
}

static bool is_prepared(const struct layout *layout, size_t index)
{
    size_t first_field = layout_first_input(layout) + layout->dense_count;
    if (index < first_field) {
        return index >= layout_first_input(layout) && layout->prepared_numbers > 0;
    }
    return layout->prepared_ids > 0 &&
           bsearch(&(size_t){index - first_field}, layout->prepared_fields, layout->prepared_ids,
                   sizeof *layout->prepared_fields, compare_fields) != NULL;
}

/* A new list of named columns, made from the layout's. */
struct selection {
    struct layout *layout;
    uint32_t *new_places; /* [named_count]: 1 more than the place, or 0. */
    struct named_column *columns;
    uint32_t count;
};

static void select_column(struct selection *selection, uint32_t place)
{
    if (place < selection->layout->named_count && selection->new_places[place] == 0) {
        selection->columns[selection->count++] = selection->layout->named[place];
        selection->new_places[place] = selection->count;
    }
}

static enum status select_columns(struct layout *layout, bool keeps_all, struct error *err)
{
    struct selection selection = {layout, memory_aligned(layout->named_count, sizeof(uint32_t)),
                                  memory_aligned(layout->named_count, sizeof *layout->named), 0};
    if (selection.new_places == NULL || selection.columns == NULL) {
        free(selection.new_places);
        free(selection.columns);
        return FAIL_NO_MEMORY(err);
    }
    for (uint32_t i = 0; keeps_all && i < layout->named_count; i++) {
        select_column(&selection, i);
    }
    for (int prepared = 0; prepared < 2; prepared++) {
        layout->column_count = selection.count;
        for (size_t i = 0; i < layout_place_count(layout); i++) {
            if (is_prepared(layout, i) == prepared) {
                select_column(&selection, *layout_place_at(layout, i));
            }
        }
    }
    for (size_t i = 0; i < layout_place_count(layout); i++) {
        uint32_t *place = layout_place_at(layout, i);
        *place = *place < layout->named_count ? selection.new_places[*place] - 1 : *place;
    }
    free(selection.new_places);
    free(layout->named);
    /* A dataset may have many thousand layouts, each with few of its file's columns. */
    layout->named = realloc(selection.columns, (selection.count + 1) * sizeof *layout->named);
    layout->named = layout->named == NULL ? selection.columns : layout->named;
    layout->named_count = selection.count;
    return STATUS_OK;
}

enum status names_order_cells(struct layout *layout, struct error *err)
{
    return select_columns(layout, false, err);
}

static bool has_any_label(const struct layout *layout)
{
    for (size_t i = 0; i < layout->label_count; i++) {
        const struct named_column *column = names_at(layout, layout->labels[i]);
        if (column == NULL || !column->is_absent) {
            return true;
        }
    }
    return false;
}

/* A file may lack inputs, and some of several labels. */
static enum status check_places(struct layout *layout, struct error *err)
{
    size_t first_needed = has_any_label(layout) ? layout->label_count : 0;
    for (size_t i = 0; i < layout_place_count(layout); i++) {
        const struct named_column *column = names_at(layout, *layout_place_at(layout, i));
        if (column == NULL || column->flaw == NULL) {
            continue;
        }
        if (!column->is_absent) {
            return FAIL(err, STATUS_INVALID, "column '%.200s' %s", column->name, column->flaw);
        }
        if (i >= first_needed && i < layout_first_input(layout)) {
            return FAIL(err, STATUS_INVALID, "%s", column->flaw);
        }
    }
    return STATUS_OK;
}

static enum status place_names(const struct layout_request *request, struct layout *layout,
                               size_t count, struct error *err)
{
    struct cells header = {0};
    cells_start_appending(&header, 0);
    for (size_t i = 0; i < count; i++) {
        cells_append(&header, text_bytes(layout->named[i].name));
    }
    enum status status = cells_end_appending(&header, err);
    if (status == STATUS_OK) {
        status = layout_place_cells(request, text_bytes(""), &header, layout, err);
    }
    cells_fini(&header);
    return status;
}

enum status names_refuse_lists(const struct named_column *column, struct error *err)
{
    return FAIL(err, STATUS_INVALID,
                "column '%.200s' holds lists, but the job has one value for it in each row; name "
                "it in data.lists",
                column->name);
}

/* A plain recipe has room for one id in each field, and would take a whole list for one value. So
 * would any other, of a list that comes after rows with none. */
static enum status check_lists(const struct layout_request *request, struct layout *layout,
                               struct error *err)
{
    for (size_t i = layout->dense_count; i < layout->input_count; i++) {
        if (layout->inputs[i] >= layout->named_count) {
            continue;
        }
        const struct recipe *recipe = recipe_of(request->features);
        struct named_column *column = &layout->named[layout->inputs[i]];
        if (column->is_list && recipe->is_plain) {
            return names_refuse_lists(column, err);
        }
        column->refuses_lists |=
            !column->is_list && !recipe->rules[i - layout->dense_count].has_brackets;
    }
    return STATUS_OK;
}

/* Whether `names` has the name, or that of a struct that it is a field of. */
static bool is_among(const struct name_index *names, struct bytes name)
{
    struct bytes field;
    bool is_found = name_index_find(names, name).count > 0;
    while (!is_found && line_cut_last(name, '.', &name, &field)) {
        is_found = name_index_find(names, name).count > 0;
    }
    return is_found;
}

/* To infer roles, it takes all columns that are not excluded. With the roles given, those named. */
static enum status mark_unread(const struct job_data *data, struct layout *layout,
                               struct error *err)
{
    bool is_open = data->dense.count + data->sparse.count == 0;
    const struct conf_strings *lists[] = {is_open ? &data->exclude : &data->dense, &data->sparse};
    struct name_index names;
    TRY(name_index_init(&names, &value_loose_names,
                        lists[0]->count + lists[1]->count + data->fields.count, err));
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            name_index_add(&names, text_bytes(lists[i]->items[j]), j);
        }
    }
    for (size_t i = 0; !is_open && i < data->fields.count; i++) {
        name_index_add(&names, text_bytes(data->fields.items[i].owner), i);
    }
    for (size_t i = 0; i < layout->named_count; i++) {
        struct named_column *column = &layout->named[i];
        column->is_unread =
            column->flaw != NULL ||
            (!layout_is_label(layout, i) && is_among(&names, text_bytes(column->name)) == is_open);
    }
    name_index_fini(&names);
    return STATUS_OK;
}

enum status names_place(const struct layout_request *request, const struct named_column *columns,
                        size_t count, struct layout *layout, struct error *err)
{
    free(layout->named);
    buffer_clear(&layout->folder_cells);
    /* With room for each place to be absent. */
    layout->named = memory_aligned(count + layout_place_count(layout), sizeof *columns);
    layout->named_count = 0;
    if (layout->named == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (; layout->named_count < count; layout->named_count++) {
        layout->named[layout->named_count] = columns[layout->named_count];
    }
    layout->has_header = true;
    TRY(place_names(request, layout, count, err));
    TRY(check_places(layout, err));
    TRY(check_lists(request, layout, err));
    if (request->lists_columns) {
        TRY(mark_unread(&request->job->data, layout, err));
    }
    TRY(select_columns(layout, request->lists_columns, err));
    for (size_t i = 0; i < layout->named_count; i++) {
        struct named_column *column = &layout->named[i];
        column->name = arena_printf(&layout->arena, "%s", column->name);
        column->type = arena_printf(&layout->arena, "%s", column->type == NULL ? "" : column->type);
        if (column->name == NULL || column->type == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return STATUS_OK;
}

enum status names_check_input(const struct layout *layout, size_t input, struct error *err)
{
    const struct named_column *column = names_at(layout, layout->inputs[input]);
    return column != NULL && column->is_absent ? FAIL(err, STATUS_INVALID, "%s", column->flaw)
                                               : STATUS_OK;
}

enum status names_check_inputs(const struct layout *layout, struct error *err)
{
    for (size_t i = 0; i < layout->input_count; i++) {
        TRY(names_check_input(layout, i, err));
    }
    return STATUS_OK;
}

static bool is_number(const struct named_column *column)
{
    return column->kind == KIND_INTEGER || column->kind == KIND_FLOAT ||
           column->kind == KIND_DECIMAL;
}

bool names_agree(const struct named_column *a, const struct named_column *b)
{
    if ((a->kind == KIND_ANY && !a->is_list) || (b->kind == KIND_ANY && !b->is_list)) {
        return true;
    }
    return a->is_list == b->is_list && (a->kind == b->kind || a->kind == KIND_ANY ||
                                        b->kind == KIND_ANY || (is_number(a) && is_number(b)));
}

const char *names_describe(const struct named_column *column)
{
    static const char *const lists[] = {
        [KIND_ANY] = "lists of nulls",        [KIND_BOOLEAN] = "lists of booleans",
        [KIND_INTEGER] = "lists of integers", [KIND_FLOAT] = "lists of floats",
        [KIND_DECIMAL] = "lists of decimals", [KIND_TEXT] = "lists of text",
        [KIND_DATE] = "lists of dates",       [KIND_TIME] = "lists of times of day"};
    return lists[column->kind] + (column->is_list ? 0 : strlen("lists of "));
}
