#include "trainer/data/arrow/rows.h"

#include "trainer/data/arrow/value_text.h"
#include "trainer/data/parse/packed_row.h"
#include "trainer/data/parse/recipe.h"

#include <stdlib.h>

enum {
    /* Rows are prepared a column at a time, in runs that stay in the core's own cache. */
    PREPARED_BYTES = 32 << 10
};

enum status arrow_rows_place(const struct layout_request *request, const struct ArrowSchema *schema,
                             struct layout *layout, struct error *err)
{
    struct arena arena = {0};
    struct buffer listed = {0};
    struct buffer named = {0};
    enum status status = arrow_list_columns(schema, &arena, &listed, err);
    size_t count = listed.size / sizeof(struct arrow_column);
    for (size_t i = 0; i < count; i++) {
        const struct arrow_column *column = (const struct arrow_column *)(void *)listed.data + i;
        buffer_append(&named, &column->named, sizeof column->named);
    }
    if (status == STATUS_OK) {
        status = named.failed ? FAIL_NO_MEMORY(err)
                              : names_place(request, (const void *)named.data, count, layout, err);
    }
    arena_fini(&arena);
    buffer_fini(&listed);
    buffer_fini(&named);
    return status;
}

static bool can_prepare_numbers(const struct layout *layout)
{
    for (size_t i = 0; i < layout->dense_count; i++) {
        const struct named_column *column = names_at(layout, layout->inputs[i]);
        if (column == NULL || column->is_list ||
            (column->kind != KIND_ANY && column->kind != KIND_BOOLEAN &&
             column->kind != KIND_INTEGER && column->kind != KIND_FLOAT)) {
            return false;
        }
    }
    return true;
}

/* Whether each row has one id, which is that of the whole value. */
static bool can_prepare_id(const struct named_column *column, const struct field_rule *rule)
{
    return column != NULL && !column->is_list && rule->split == 0 && !rule->is_valued &&
           !rule->has_buckets && !rule->is_numeric && !rule->is_quoted;
}

enum status arrow_rows_plan(const struct layout_request *request, struct layout *layout,
                            struct error *err)
{
    /* A folder's cell has the place that a prepared column would have. */
    if (!request->is_for_feed || layout->folder_cells.size > 0) {
        return STATUS_OK;
    }
    layout->prepared_numbers = can_prepare_numbers(layout) ? layout->dense_count : 0;
    const struct recipe *recipe = recipe_of(request->features);
    size_t fields = recipe->features.field_count;
    struct prepared_field *prepared = arena_alloc(&layout->arena, fields * sizeof *prepared);
    if (prepared == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t count = 0;
    for (size_t i = 0; i < fields; i++) {
        if (can_prepare_id(names_at(layout, layout->inputs[layout->dense_count + i]),
                           &recipe->rules[i])) {
            prepared[count++] = (struct prepared_field){i, recipe->seeds[i]};
        }
    }
    layout->prepared_fields = prepared;
    layout->prepared_ids = recipe->is_plain && count < fields ? 0 : count;
    return names_order_cells(layout, err);
}

static enum status bind_by_name(struct arrow_rows *rows, struct error *err)
{
    const struct layout *layout = rows->layout;
    const struct arrow_column *listed = (const void *)rows->listed.data;
    size_t count = rows->listed.size / sizeof *listed;
    struct name_index index;
    enum status status = name_index_init(&index, &exact_names, count, err);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        if (listed[i].named.flaw == NULL) {
            name_index_add(&index, text_bytes(listed[i].named.name), i);
        }
    }
    for (size_t i = 0; status == STATUS_OK && i < layout->named_count; i++) {
        const struct named_column *wanted = &layout->named[i];
        struct name_entry found = name_index_find(&index, text_bytes(wanted->name));
        const struct arrow_column *column = found.count == 0 ? NULL : &listed[found.first];
        bool is_read = !wanted->is_absent && !wanted->is_unread;
        rows->columns[i] = is_read ? column : NULL;
        if (is_read && (column == NULL || column->named.is_list != wanted->is_list ||
                        (column->named.kind != wanted->kind && found.count == 1))) {
            status = FAIL(err, STATUS_INVALID, "column '%.200s' has changed since it was listed",
                          wanted->name);
        }
    }
    name_index_fini(&index);
    return status;
}

enum status arrow_rows_bind(struct arrow_rows *rows, const struct job *job,
                            const struct layout *layout, const struct ArrowSchema *schema,
                            struct error *err)
{
    rows->job = job;
    rows->layout = layout;
    if (rows->caches == NULL) {
        rows->caches = memory_aligned(layout->prepared_ids, sizeof *rows->caches);
    }
    arena_fini(&rows->arena);
    buffer_clear(&rows->listed);
    rows->columns = (const struct arrow_column **)arena_alloc(&rows->arena,
                                                              layout->named_count * sizeof(void *));
    if (rows->caches == NULL || rows->columns == NULL ||
        !buffer_reserve(&rows->starts, (layout->column_count + 1) * sizeof(uint32_t))) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(arrow_list_columns(schema, &rows->arena, &rows->listed, err));
    return bind_by_name(rows, err);
}

static enum status fail_stream(struct arrow_rows *rows, struct error *err)
{
    const char *cause = rows->stream.get_last_error(&rows->stream);
    return FAIL(err, STATUS_CORRUPT, "%s", cause == NULL ? "Arrow gives no reason" : cause);
}

enum status arrow_rows_start(struct arrow_rows *rows, const struct job *job,
                             const struct layout *layout, struct ArrowArrayStream *stream,
                             struct error *err)
{
    ARROW_RELEASE(&rows->stream);
    rows->stream = *stream;
    stream->release = NULL;
    /* The batch is kept until the next has come, which may have the same dictionaries. */
    rows->next = rows->batch.length;
    struct ArrowSchema schema;
    if (rows->stream.get_schema(&rows->stream, &schema) != 0) {
        return fail_stream(rows, err);
    }
    enum status status = arrow_rows_bind(rows, job, layout, &schema, err);
    ARROW_RELEASE(&schema);
    return status;
}

static const struct arrow_column *column_of_id(const struct arrow_rows *rows, size_t index)
{
    const struct layout *layout = rows->layout;
    return rows
        ->columns[layout->inputs[layout->dense_count + layout->prepared_fields[index].field]];
}

static enum status load_batch(struct arrow_rows *rows, struct error *err)
{
    struct ArrowArray batch;
    if (rows->stream.get_next(&rows->stream, &batch) != 0) {
        return fail_stream(rows, err);
    }
    if (batch.release == NULL) {
        return STATUS_END;
    }
    bool has_memory = true;
    for (size_t i = 0; i < rows->layout->prepared_ids; i++) {
        has_memory &= arrow_id_cache_follow(&rows->caches[i], column_of_id(rows, i), &batch);
    }
    ARROW_RELEASE(&rows->batch);
    rows->batch = batch;
    rows->next = rows->prepared_end = 0;
    return has_memory ? STATUS_OK : FAIL_NO_MEMORY(err);
}

static enum status fail_column(enum status status, const struct arrow_column *column,
                               size_t bytes_max, struct error *err)
{
    if (status == STATUS_CORRUPT) {
        return FAIL(err, status, "column '%.200s' points past the end of its dictionary",
                    column->named.name);
    }
    return FAIL(err, status, "column '%.200s' makes a row longer than the limit of %zu bytes",
                column->named.name, bytes_max);
}

static enum status prepare(struct arrow_rows *rows, size_t bytes_max, struct error *err)
{
    const struct layout *layout = rows->layout;
    size_t stride = packed_row_prepared_bytes(layout);
    int64_t most = (int64_t)(PREPARED_BYTES / (stride + 1) + 1);
    int64_t count = MIN_OF(most, rows->batch.length - rows->next);
    if (!buffer_reserve(&rows->prepared, (size_t)count * stride + 1)) {
        return FAIL_NO_MEMORY(err);
    }
    struct arrow_run run = {NULL, &rows->batch, rows->next, count, rows->prepared.data, stride};
    for (size_t i = 0; i < layout->prepared_ids; i++, run.out += sizeof(uint64_t)) {
        run.column = column_of_id(rows, i);
        enum status status = arrow_prepare_ids(&run, rows->job, layout->prepared_fields[i].seed,
                                               bytes_max, &rows->caches[i]);
        if (status != STATUS_OK) {
            return fail_column(status, run.column, bytes_max, err);
        }
    }
    for (size_t i = 0; i < layout->prepared_numbers; i++, run.out += sizeof(float)) {
        run.column = rows->columns[layout->inputs[i]];
        if (arrow_prepare_numbers(&run) != STATUS_OK) {
            return fail_column(STATUS_CORRUPT, run.column, bytes_max, err);
        }
    }
    rows->prepared_first = rows->next;
    rows->prepared_end = rows->next + count;
    return STATUS_OK;
}

enum status arrow_rows_next(struct arrow_rows *rows, size_t bytes_max, struct bytes *out,
                            struct error *err)
{
    while (rows->next == rows->batch.length) {
        TRY(load_batch(rows, err));
    }
    if (rows->next == rows->prepared_end) {
        TRY(prepare(rows, bytes_max, err));
    }
    const struct layout *layout = rows->layout;
    size_t stride = packed_row_prepared_bytes(layout);
    uint32_t *starts = (uint32_t *)(void *)rows->starts.data;
    buffer_clear(&rows->row);
    buffer_append(&rows->row,
                  rows->prepared.data + (size_t)(rows->next - rows->prepared_first) * stride,
                  stride);
    size_t limit = stride + bytes_max + 1;
    for (size_t i = 0; i < layout->column_count; i++) {
        const struct arrow_column *column = rows->columns[i];
        starts[i] = (uint32_t)rows->row.size;
        if (column != NULL &&
            !arrow_append_cell(column, &rows->batch, rows->next, limit, &rows->row)) {
            return fail_column(STATUS_CORRUPT, column, bytes_max, err);
        }
        if (column != NULL && rows->row.size >= limit) {
            return fail_column(STATUS_INVALID, column, bytes_max, err);
        }
        buffer_append(&rows->row, "", 1);
    }
    packed_row_end(&rows->row, starts, layout->column_count);
    rows->next++;
    *out = buffer_bytes(&rows->row);
    return rows->row.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void arrow_rows_fini(struct arrow_rows *rows)
{
    ARROW_RELEASE(&rows->batch);
    ARROW_RELEASE(&rows->stream);
    for (size_t i = 0; rows->caches != NULL && i < rows->layout->prepared_ids; i++) {
        buffer_fini(&rows->caches[i].ids);
    }
    free(rows->caches);
    arena_fini(&rows->arena);
    buffer_fini(&rows->listed);
    buffer_fini(&rows->prepared);
    buffer_fini(&rows->row);
    buffer_fini(&rows->starts);
    *rows = (struct arrow_rows){0};
}
