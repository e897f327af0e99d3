#include "trainer/data/format/json_lines.h"

#include "trainer/data/format/json_cells.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/named_columns.h"

#include <inttypes.h>

/* A row may leave keys out, so the columns are the keys of the first rows. Those of a few rows will
 * do if the job's are all among them. */
enum {
    QUICK_ROWS = 100,
    SAMPLE_ROWS_MAX = 10000,
    SAMPLE_BYTES_MAX = 16 << 20,
    KEYS_MAX = 1 << 14
};

static bool claims(const struct source_name *name, struct bytes head)
{
    const struct job_data *data = &name->job->data;
    if (data->format == FORMAT_JSONL || line_format_of(data->format) != NULL) {
        return data->format == FORMAT_JSONL;
    }
    const char *text = head.data;
    size_t signs = 0;
    char first[2] = {0};
    for (size_t i = 0; i < head.size && signs < sizeof first; i++) {
        first[signs] = text[i];
        signs += strchr(" \t\r\n", text[i]) == NULL;
    }
    bool has_its_name = data->pipe_command == NULL && (path_has_extension(name->path, ".jsonl") ||
                                                       path_has_extension(name->path, ".ndjson") ||
                                                       path_has_extension(name->path, ".json"));
    return has_its_name || (data->columns.count == 0 && first[0] == '{' && first[1] == '"');
}

struct splitting {
    const struct layout *layout;
    struct json_entry *members; /* [column_count] */
};

static enum status take_member(void *context, const struct json_entry *member, struct error *err)
{
    (void)err;
    const struct splitting *splitting = context;
    struct name_entry found = name_index_find(&splitting->layout->index, member->name);
    if (found.count > 0) {
        splitting->members[found.first] = *member;
    }
    return STATUS_OK;
}

static enum status split(const struct layout *layout, struct bytes row, struct cells *cells,
                         struct error *err)
{
    size_t member_bytes = layout->column_count * sizeof(struct json_entry);
    if (!buffer_reserve(&cells->scratch, member_bytes)) {
        return FAIL_NO_MEMORY(err);
    }
    struct splitting splitting = {layout, memset(cells->scratch.data, 0, member_bytes)};
    TRY(json_scan(row, take_member, &splitting, err));
    return json_cells_make(layout, splitting.members, cells, err);
}

struct sample {
    struct arena arena;
    struct name_index index;
    struct buffer columns; /* Of struct named_column. */
    size_t rows, bytes;
    struct error first_error; /* Of a wrong row, which the real read reports or skips. */
};

static enum status note_member(void *context, const struct json_entry *member, struct error *err)
{
    struct sample *sample = context;
    size_t count = sample->columns.size / sizeof(struct named_column);
    struct name_entry found = name_index_find(&sample->index, member->name);
    if (found.count > 0) {
        /* One row in which a column holds values is enough: any other is then a wrong row. */
        struct named_column *column =
            (struct named_column *)(void *)sample->columns.data + found.first;
        if (member->shape != SHAPE_NULL && (column->type == NULL || column->flaw != NULL)) {
            *column = (struct named_column){.name = column->name,
                                            .type = "",
                                            .flaw = json_cells_flaw(member->shape),
                                            .is_list = member->shape == SHAPE_ARRAY};
        }
        return STATUS_OK;
    }
    if (count == KEYS_MAX || text_has(member->name, '\0')) {
        return STATUS_OK;
    }
    struct named_column column = {.name =
                                      arena_printf(&sample->arena, "%.*s", (int)member->name.size,
                                                   (const char *)member->name.data),
                                  .type = member->shape == SHAPE_NULL ? NULL : "",
                                  .flaw = json_cells_flaw(member->shape),
                                  .is_list = member->shape == SHAPE_ARRAY};
    buffer_append(&sample->columns, &column, sizeof column);
    if (column.name == NULL || sample->columns.failed) {
        return FAIL_NO_MEMORY(err);
    }
    name_index_add(&sample->index, text_bytes(column.name), count);
    return STATUS_OK;
}

static enum status read_sample(struct row_file *file, struct sample *sample, size_t rows_max,
                               struct error *err)
{
    for (; sample->rows < rows_max && sample->bytes < SAMPLE_BYTES_MAX; sample->rows++) {
        struct record record;
        enum status status = records_next(&file->records, &record, err);
        if (status != STATUS_OK) {
            return status == STATUS_END ? STATUS_OK : status;
        }
        sample->bytes += record.size;
        status = json_scan((struct bytes){record.text, record.size}, note_member, sample, err);
        if (status != STATUS_OK && status != STATUS_INVALID) {
            return status;
        }
        if (status == STATUS_INVALID && sample->rows == 0) {
            error_prefix(err, "%s:%" PRIu64, file->name.path, record.line);
            sample->first_error = *err;
        }
    }
    return STATUS_OK;
}

static enum status place_sample(const struct sample *sample, const struct layout_request *request,
                                struct layout *layout, struct error *err)
{
    size_t count = sample->columns.size / sizeof(struct named_column);
    enum status status =
        names_place(request, (const void *)sample->columns.data, count, layout, err);
    if ((status != STATUS_OK || count == 0) && sample->first_error.message[0] != '\0') {
        *err = sample->first_error;
        return STATUS_INVALID;
    }
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "%s", layout->path);
}

static enum status find_columns(struct row_file *file, struct sample *sample,
                                const struct layout_request *request, struct layout *layout,
                                struct error *err)
{
    TRY(name_index_init(&sample->index, &exact_names, KEYS_MAX, err));
    TRY(read_sample(file, sample, QUICK_ROWS, err));
    layout->has_rows = sample->rows > 0;
    if (!layout->has_rows ||
        (!request->lists_columns && place_sample(sample, request, layout, err) == STATUS_OK &&
         names_check_inputs(layout, err) == STATUS_OK)) {
        return STATUS_OK;
    }
    TRY(read_sample(file, sample, SAMPLE_ROWS_MAX, err));
    return place_sample(sample, request, layout, err);
}

static enum status examine(struct row_file *file, const struct layout_request *request,
                           struct layout *layout, struct error *err)
{
    layout->split = split;
    struct sample sample = {0};
    enum status status = find_columns(file, &sample, request, layout, err);
    arena_fini(&sample.arena);
    name_index_fini(&sample.index);
    buffer_fini(&sample.columns);
    TRY(status);
    TRY(name_index_init(&layout->index, &exact_names, layout->named_count, err));
    for (size_t i = 0; i < layout->named_count; i++) {
        if (!layout->named[i].is_unread) {
            name_index_add(&layout->index, text_bytes(layout->named[i].name), i);
        }
    }
    return STATUS_OK;
}

static enum status seek(struct row_file *file, size_t block, struct error *err)
{
    (void)block;
    return records_seek(&file->records, 1, err);
}

static enum status next(struct row_file *file, struct record *record, struct error *err)
{
    return records_next(&file->records, record, err);
}

const struct file_format json_lines_format = {
    .claims = claims, .examine = examine, .seek = seek, .next = next, .omits_nulls = true};
