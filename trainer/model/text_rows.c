#include "trainer/model/text_rows.h"

#include "trainer/data/input/record_reader.h"

/* A line, less its line end and any byte order mark. */
static enum status trim_line(const char *line, struct bytes *text, struct error *err)
{
    static const char mark[] = "\xef\xbb\xbf";
    if (line == NULL) {
        return FAIL(err, STATUS_INVALID, "it is NULL");
    }
    line += strncmp(line, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    size_t size = strlen(line);
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r')) {
        size--;
    }
    if (size > RECORD_BYTES_MAX) {
        return FAIL(err, STATUS_INVALID, "it is longer than the limit of %d bytes",
                    RECORD_BYTES_MAX);
    }
    *text = (struct bytes){line, size};
    return STATUS_OK;
}

/* From a header, or else from the first row. */
static enum status place(struct text_rows *rows, const struct setup *setup, const char *line,
                         bool is_header, struct error *err)
{
    bool has_columns = recipe_of(setup->features)->format == NULL;
    struct job job = *setup->job;
    job.data.columns.count = is_header ? 0 : job.data.columns.count;
    job.data.unread = rows->unread;
    job.data.format = has_columns ? FORMAT_AUTO : job.data.format; /* Any delimiter will do. */
    struct layout_request request = {.job = &job, .features = setup->features};
    layout_destroy(rows->layout);
    if ((rows->layout = layout_create(&request)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct bytes text;
    TRY(trim_line(line, &text, err));
    TRY(cells_copy_padded(&rows->text, text, err));
    text = buffer_bytes(&rows->text);
    if (!has_columns) {
        layout_place_slots(&request, text, rows->layout);
        return STATUS_OK;
    }
    layout_guess_delimiter(&request, text, &rows->cells, &rows->layout->delimiter);
    return layout_place(&request, text, &rows->cells, rows->layout, err);
}

static enum status resolve_layout(struct text_rows *rows, const struct setup *setup,
                                  const char *header, struct error *err)
{
    bool has_columns = recipe_of(setup->features)->format == NULL;
    if (header != NULL && !has_columns) {
        return FAIL(err, STATUS_INVALID, "this model's format has no header; pass NULL");
    }
    if (header == NULL && has_columns && setup->job->data.columns.count == 0) {
        return FAIL(err, STATUS_INVALID, "this model needs a header that names the rows' columns");
    }
    struct bytes key = {header, header == NULL ? 0 : strlen(header) + 1};
    if (header != NULL && bytes_equal(key, buffer_bytes(&rows->header))) {
        return STATUS_OK;
    }
    buffer_clear(&rows->header);
    enum status status =
        place(rows, setup, header != NULL ? header : rows->lines[0], header != NULL, err);
    if (status != STATUS_OK) {
        return header != NULL ? status : FAIL_WRAP(err, status, "rows[0]");
    }
    buffer_append(&rows->header, key.data, key.size);
    return STATUS_OK;
}

static enum status next(void *context, const struct layout **layout, struct bytes *record,
                        struct error *err)
{
    struct text_rows *rows = context;
    if (rows->taken == rows->count) {
        return STATUS_END;
    }
    *layout = rows->layout;
    return trim_line(rows->lines[rows->taken++], record, err);
}

enum status text_rows_start(struct text_rows *rows, const struct setup *setup, const char *header,
                            const char *const *lines, size_t count, struct row_source *source,
                            struct error *err)
{
    rows->lines = lines;
    rows->count = count;
    rows->taken = 0;
    *source = (struct row_source){rows, next};
    return count == 0 ? STATUS_OK : resolve_layout(rows, setup, header, err);
}

void text_rows_fini(struct text_rows *rows)
{
    layout_destroy(rows->layout);
    buffer_fini(&rows->header);
    buffer_fini(&rows->text);
    cells_fini(&rows->cells);
}
