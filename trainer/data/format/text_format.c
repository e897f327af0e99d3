#include "trainer/data/format/text_format.h"

#include "trainer/data/parse/delimited_row.h"
#include "trainer/data/parse/folder_columns.h"
#include "trainer/data/parse/label_weights.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/data/parse/slot_routes.h"

#include <inttypes.h>

enum {
    TITLE_LINES_MAX = 20,
    DECIMAL_ROWS_MAX = 1000 /* How far down the first decimal mark is looked for. */
};

/* The work of finding a layout. */
struct examination {
    struct layout *layout;
    struct records *records;
    struct buffer row; /* A padded copy of the current record. */
    uint64_t line;
    struct cells cells;
};

/* Goes to the header, or to the first row if there is none. */
static enum status rewind_records(struct records *records, const struct layout *layout,
                                  struct error *err)
{
    TRY(records_seek(records, layout->first_line, err));
    records->csv_delimiter = layout_quoted_delimiter(layout);
    return STATUS_OK;
}

static enum status copy_row(struct examination *work, struct record record, struct error *err)
{
    work->line = record.line;
    return cells_copy_padded(&work->row, (struct bytes){record.text, record.size}, err);
}

static enum status read_row(struct examination *work, struct error *err)
{
    struct record record;
    TRY(records_next(work->records, &record, err));
    return copy_row(work, record, err);
}

static bool split_row(struct examination *work)
{
    struct error ignored;
    return layout_split(work->layout, buffer_bytes(&work->row), &work->cells, &ignored) ==
           STATUS_OK;
}

/* Takes the record as the start of the file, if it fits the job better than any before it. */
static enum status try_start(struct examination *work, const struct layout_request *request,
                             struct record record, size_t *best, struct error *err)
{
    TRY(copy_row(work, record, err));
    char delimiter;
    size_t fit =
        layout_guess_delimiter(request, buffer_bytes(&work->row), &work->cells, &delimiter);
    if (work->layout->delimiter == 0) {
        work->layout->delimiter = delimiter;
        *best = fit;
    } else if (fit > *best) {
        work->layout->delimiter = delimiter;
        work->layout->first_line = record.line;
        *best = fit;
    }
    return STATUS_OK;
}

/* The header is the first line that names the most of the job's columns. A quote in a line may
 * open a cell that goes on below, or be a part of a title. */
static enum status find_start(struct examination *work, const struct layout_request *request,
                              struct error *err)
{
    size_t best = 0;
    for (int i = 0; i <= (work->layout->has_header ? TITLE_LINES_MAX : 0); i++) {
        struct record line;
        enum status status = records_next(work->records, &line, err);
        if (status == STATUS_END && i > 0) {
            break;
        }
        TRY(status);
        TRY(try_start(work, request, line, &best, err));
        struct record joined = records_join_quoted(work->records, line);
        if (joined.size > line.size) {
            TRY(try_start(work, request, joined, &best, err));
        }
    }
    return STATUS_OK;
}

/* The first row shows whether rows end with a delimiter that the names lack. */
static enum status check_first_row(struct examination *work, const struct job *job,
                                   struct error *err)
{
    struct layout *layout = work->layout;
    if (!split_row(work)) {
        return STATUS_OK;
    }
    size_t count = work->cells.count;
    if (count == layout->column_count + 1 && cells_at(&work->cells, count - 1).size == 0) {
        layout->column_count++;
    }
    if (count != layout->column_count && !layout->has_header &&
        job->data.on_error == ON_ERROR_FAIL) {
        layout_explain_count(layout, count, buffer_bytes(&work->row), err);
        return FAIL_WRAP(err, STATUS_INVALID, "%s:%" PRIu64, work->records->name.path, work->line);
    }
    return STATUS_OK;
}

static void note_decimal_mark(struct layout *layout, const struct cells *cells, uint32_t column)
{
    if (column < cells->count && text_has(cells_at(cells, column), ',')) {
        layout->decimal_mark = DECIMAL_COMMA;
    } else if (column < cells->count && text_has(cells_at(cells, column), '.') &&
               layout->decimal_mark == DECIMAL_EITHER) {
        layout->decimal_mark = DECIMAL_POINT;
    }
}

/* Holding a file to one mark is what exposes a thousands separator. */
static enum status resolve_decimal_mark(struct examination *work,
                                        const struct layout_request *request, struct error *err)
{
    const struct features *features = request->features;
    struct layout *layout = work->layout;
    bool is_real[JOB_LABELS_MAX] = {false};
    for (size_t i = 0; i < layout->label_count; i++) {
        struct job_label label = job_label(request->job, i);
        is_real[i] = label_is_real(&label);
    }
    enum status status = STATUS_OK;
    for (int row = 0; row < DECIMAL_ROWS_MAX && status == STATUS_OK; row++) {
        bool is_split = split_row(work);
        for (size_t i = 0; is_split && i < layout->label_count; i++) {
            if (is_real[i]) {
                note_decimal_mark(layout, &work->cells, layout->labels[i]);
            }
        }
        size_t inputs = is_split ? features->dense_count + features->field_count : 0;
        for (size_t i = 0; i < inputs; i++) {
            const struct field_rule *rule =
                i < features->dense_count ? NULL
                                          : &recipe_of(features)->rules[i - features->dense_count];
            size_t size = rule == NULL ? layout_vector_size(layout, i, features->dense_count) : 1;
            i += size - 1;
            if (rule == NULL ? size == 1 : rule->has_buckets && rule->split == 0) {
                note_decimal_mark(layout, &work->cells, layout->inputs[i]);
            }
        }
        status = read_row(work, err);
    }
    return status == STATUS_END ? STATUS_OK : status;
}

/* Given the header or else the first row. */
static enum status list_columns(struct examination *work, const struct job_data *data,
                                struct error *err)
{
    struct layout *layout = work->layout;
    if (layout->has_header) {
        TRY(value_check_encoding(data, buffer_bytes(&work->row), err));
    }
    layout->named = memory_aligned(layout->column_count, sizeof *layout->named);
    for (size_t i = 0; layout->named != NULL && i < layout->column_count; i++) {
        struct bytes name =
            layout->has_header ? cells_at(&work->cells, i) : text_bytes(data->columns.items[i]);
        layout->named[i].name =
            arena_printf(&layout->arena, "%.*s", (int)name.size, (const char *)name.data);
        layout->named_count += layout->named[i].name != NULL;
    }
    return layout->named_count == layout->column_count ? STATUS_OK : FAIL_NO_MEMORY(err);
}

/* In a line format, a folder adds a value to the slot of its name. */
static enum status find_folder_slots(const struct layout_request *request, struct layout *layout,
                                     struct error *err)
{
    bool has_inputs = layout->input_count > 0;
    const struct routes *routes = has_inputs ? recipe_of(request->features)->routes : NULL;
    for (size_t i = 0; has_inputs && i < routes->count; i++) {
        folder_column_add(layout->path, routes->items[i].name, &layout->arena,
                          &layout->folder_cells);
    }
    for (size_t i = 0; i < layout->kept_count; i++) {
        struct bytes name = text_bytes(request->kept->items[i]);
        if (!has_inputs || routes_find(routes, name) == NULL) {
            folder_column_add(layout->path, name, &layout->arena, &layout->folder_cells);
        }
    }
    return layout->folder_cells.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* STATUS_END if the file has no rows. */
static enum status find_layout(struct examination *work, const struct layout_request *request,
                               struct error *err)
{
    struct layout *layout = work->layout;
    if (line_format_of(request->job->data.format) != NULL) {
        TRY(read_row(work, err));
        TRY(find_folder_slots(request, layout, err));
        layout_place_slots(request, buffer_bytes(&work->row), layout);
        struct record first = {(const char *)work->row.data, work->row.size, .line = work->line};
        return label_weights_find(request, first, work->records, layout, err);
    }
    TRY(find_start(work, request, err));
    TRY(rewind_records(work->records, layout, err));
    TRY(read_row(work, err));
    enum status status = layout_place(request, buffer_bytes(&work->row), &work->cells, layout, err);
    if (status == STATUS_OK && request->lists_columns) {
        status = list_columns(work, &request->job->data, err);
    }
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "%s:%" PRIu64, work->records->name.path, work->line);
    }
    if (layout->has_header) {
        TRY(read_row(work, err));
    }
    TRY(check_first_row(work, request->job, err));
    return layout->decimal_mark == DECIMAL_EITHER ? resolve_decimal_mark(work, request, err)
                                                  : STATUS_OK;
}

static enum status examine(struct row_file *file, const struct layout_request *request,
                           struct layout *layout, struct error *err)
{
    struct examination work = {.layout = layout, .records = &file->records};
    enum status status = find_layout(&work, request, err);
    buffer_fini(&work.row);
    cells_fini(&work.cells);
    layout->has_rows = status == STATUS_OK;
    return status == STATUS_END ? STATUS_OK : status;
}

static bool claims(const struct source_name *name, struct bytes head)
{
    (void)name, (void)head;
    return true;
}

static enum status seek(struct row_file *file, size_t block, struct error *err)
{
    (void)block;
    TRY(rewind_records(&file->records, file->layout, err));
    struct record header;
    enum status status =
        file->layout->has_header ? records_next(&file->records, &header, err) : STATUS_OK;
    return status == STATUS_END ? STATUS_OK : status;
}

/* Whether the record is a comment, the header once more, or the bare delimiters that a spreadsheet
 * saves an empty row as. Where no label is needed, those are a real row. */
static bool is_filler(const struct job *job, const struct layout *layout,
                      const struct record *record)
{
    if (layout->delimiter == 0) {
        return record->text[0] == '#' && line_format_of(job->data.format)->has_comments;
    }
    struct bytes text = {record->text, record->size};
    return header_is_repeated(&layout->header, text) ||
           (layout->with_labels && record->text[0] == layout->delimiter &&
            delimited_row_is_empty(layout, text));
}

static enum status next(struct row_file *file, struct record *record, struct error *err)
{
    do {
        TRY(records_next(&file->records, record, err));
    } while (is_filler(file->name.job, file->layout, record));
    return STATUS_OK;
}

const struct file_format text_format = {
    .claims = claims, .examine = examine, .seek = seek, .next = next};
