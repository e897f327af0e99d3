#include "trainer/data/probe.h"

#include "trainer/data/parse/delimited_row.h"
#include "trainer/data/parse/label_weights.h"
#include "trainer/data/parse/recipe.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    TITLE_LINES_MAX = 20,
    DECIMAL_ROWS_MAX = 1000 /* How far down the first decimal mark is looked for. */
};

bool probe_is_filler(const struct job *job, const struct layout *layout, bool with_labels,
                     const struct record *record)
{
    if (layout->delimiter == 0) {
        return record->text[0] == '#' && line_format_of(job->data.format)->has_comments;
    }
    struct bytes text = {record->text, record->size};
    return header_is_repeated(&layout->header, text) ||
           (with_labels && record->text[0] == layout->delimiter &&
            delimited_row_is_empty(layout, text));
}

enum status probe_seek(struct records *records, const struct layout *layout, struct error *err)
{
    TRY(records_seek(records, layout->first_line, err));
    records->csv_delimiter = layout_quoted_delimiter(layout);
    return STATUS_OK;
}

enum status probe_rewind(struct probe *probe, struct error *err)
{
    return probe_seek(&probe->records, probe->layout, err);
}

static enum status copy_row(struct probe *probe, struct record record, struct error *err)
{
    buffer_clear(&probe->row);
    if (!buffer_reserve(&probe->row, record.size + CELLS_PADDING_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    buffer_append(&probe->row, record.text, record.size);
    probe->line = record.line;
    return STATUS_OK;
}

enum status probe_next(struct probe *probe, struct error *err)
{
    struct record record;
    TRY(records_next(&probe->records, &record, err));
    return copy_row(probe, record, err);
}

static bool split_row(struct probe *probe)
{
    struct error ignored;
    return layout_split(probe->layout, buffer_bytes(&probe->row), &probe->cells, &ignored) ==
           STATUS_OK;
}

/* Takes the record as the start of the file, if it fits the job better than any before it. */
static enum status try_start(struct probe *probe, const struct layout_request *request,
                             struct record record, size_t *best, struct error *err)
{
    TRY(copy_row(probe, record, err));
    char delimiter;
    size_t fit =
        layout_guess_delimiter(request, buffer_bytes(&probe->row), &probe->cells, &delimiter);
    if (probe->layout->delimiter == 0) {
        probe->layout->delimiter = delimiter;
        *best = fit;
    } else if (fit > *best) {
        probe->layout->delimiter = delimiter;
        probe->layout->first_line = record.line;
        *best = fit;
    }
    return STATUS_OK;
}

/* The header is the first line that names the most of the job's columns. A quote in a line may
 * open a cell that goes on below, or be a part of a title. */
static enum status find_start(struct probe *probe, const struct layout_request *request,
                              struct error *err)
{
    size_t best = 0;
    for (int i = 0; i <= (probe->layout->has_header ? TITLE_LINES_MAX : 0); i++) {
        struct record line;
        enum status status = records_next(&probe->records, &line, err);
        if (status == STATUS_END && i > 0) {
            break;
        }
        TRY(status);
        TRY(try_start(probe, request, line, &best, err));
        struct record joined = records_join_quoted(&probe->records, line);
        if (joined.size > line.size) {
            TRY(try_start(probe, request, joined, &best, err));
        }
    }
    return STATUS_OK;
}

/* The first row shows whether rows end with a delimiter that the names lack. */
static enum status check_first_row(struct probe *probe, const struct job *job, struct error *err)
{
    struct layout *layout = probe->layout;
    if (!split_row(probe)) {
        return STATUS_OK;
    }
    size_t count = probe->cells.count;
    if (count == layout->column_count + 1 && cells_at(&probe->cells, count - 1).size == 0) {
        layout->column_count++;
    }
    if (count != layout->column_count && !layout->has_header &&
        job->data.on_error == ON_ERROR_FAIL) {
        layout_explain_count(layout, count, buffer_bytes(&probe->row), err);
        return FAIL_WRAP(err, STATUS_INVALID, "%s:%" PRIu64, probe->records.name.path, probe->line);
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
static enum status resolve_decimal_mark(struct probe *probe, const struct layout_request *request,
                                        struct error *err)
{
    const struct features *features = request->features;
    struct layout *layout = probe->layout;
    enum status status = STATUS_OK;
    for (int row = 0; row < DECIMAL_ROWS_MAX && status == STATUS_OK; row++) {
        bool is_split = split_row(probe);
        if (is_split && value_labels_are_real(request->job)) {
            note_decimal_mark(layout, &probe->cells, layout->label);
        }
        size_t inputs = is_split ? features->dense_count + features->field_count : 0;
        for (size_t i = 0; i < inputs; i++) {
            const struct field_rule *rule =
                i < features->dense_count ? NULL
                                          : &recipe_of(features)->rules[i - features->dense_count];
            size_t size = rule == NULL ? layout_vector_size(layout, i, features->dense_count) : 1;
            i += size - 1;
            if (rule == NULL ? size == 1 : rule->has_buckets && rule->split == 0) {
                note_decimal_mark(layout, &probe->cells, layout->inputs[i]);
            }
        }
        status = probe_next(probe, err);
    }
    return status == STATUS_END ? STATUS_OK : status;
}

/* STATUS_END if the file has no rows. */
static enum status examine(struct probe *probe, const struct layout_request *request,
                           struct error *err)
{
    struct layout *layout = probe->layout;
    if (line_format_of(request->job->data.format) != NULL) {
        TRY(probe_next(probe, err));
        layout_place_slots(request, buffer_bytes(&probe->row), layout);
        struct record first = {(const char *)probe->row.data, probe->row.size, probe->line};
        return label_weights_find(request, first, &probe->records, layout, err);
    }
    TRY(find_start(probe, request, err));
    TRY(probe_rewind(probe, err));
    TRY(probe_next(probe, err));
    enum status status =
        layout_place(request, buffer_bytes(&probe->row), &probe->cells, layout, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "%s:%" PRIu64, probe->records.name.path, probe->line);
    }
    if (layout->has_header) {
        TRY(probe_next(probe, err));
    }
    TRY(check_first_row(probe, request->job, err));
    return layout->decimal_mark == DECIMAL_EITHER ? resolve_decimal_mark(probe, request, err)
                                                  : STATUS_OK;
}

enum status probe_open(struct probe *probe, const struct layout_request *request, const char *path,
                       uint64_t size, struct error *err)
{
    probe->layout = layout_create(request);
    if (probe->layout == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct source_name name = {.job = request->job, .path = path, .size = size};
    TRY(records_open(&probe->records, &name, err));
    enum status status = examine(probe, request, err);
    probe->layout->has_rows = status == STATUS_OK;
    return status == STATUS_END ? STATUS_OK : status;
}

void probe_fini(struct probe *probe)
{
    free(probe->layout);
    records_fini(&probe->records);
    buffer_fini(&probe->row);
    cells_fini(&probe->cells);
    *probe = (struct probe){0};
}
