#include "trainer/data/format/file_format.h"

#include "trainer/data/format/columnar.h"
#include "trainer/data/format/json_lines.h"
#include "trainer/data/format/text_format.h"
#include "trainer/data/parse/line.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    HEAD_BYTES = 8
};

/* The first that claims a file reads it. */
static const struct file_format *const formats[] = {&columnar_format, &json_lines_format,
                                                    &text_format};

static const struct file_format *find_format(const struct source_name *name, struct bytes head,
                                             bool is_typed)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (file_format_is_typed(formats[i]) == is_typed && formats[i]->claims(name, head)) {
            return formats[i];
        }
    }
    return NULL;
}

static enum status find_typed_format(const struct source_name *name,
                                     const struct file_format **format, struct error *err)
{
    *format = NULL;
    if (!source_is_file(name->path) || name->job->data.pipe_command != NULL) {
        return STATUS_OK;
    }
    int fd;
    uint64_t size;
    TRY(source_open_regular(name->path, &fd, &size, err));
    char head[HEAD_BYTES];
    size_t got;
    enum status status = source_read_at(name->path, fd, 0, head, sizeof head, &got, err);
    close(fd);
    TRY(status);
    *format = find_format(name, (struct bytes){head, got}, true);
    if (*format != NULL && line_format_of(name->job->data.format) != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s has columns, but the job reads libsvm, libffm, slot or vw lines; check "
                    "data.format",
                    name->path);
    }
    return STATUS_OK;
}

static enum status open_as(struct row_file *file, const struct source_name *name,
                           const struct file_format *format, const struct layout *layout,
                           struct error *err)
{
    row_file_close(file);
    file->format = format;
    file->layout = layout;
    file->name = *name;
    return file_format_is_typed(format) ? format->open(file, err)
                                        : records_open(&file->records, name, err);
}

enum status row_file_examine(struct row_file *file, const struct source_name *name,
                             const struct layout_request *request, struct layout *layout,
                             struct error *err)
{
    const struct file_format *typed;
    TRY(find_typed_format(name, &typed, err));
    TRY(open_as(file, name, typed != NULL ? typed : &text_format, layout, err));
    if (typed == NULL) {
        file->format =
            find_format(name, (struct bytes){file->records.data, file->records.end}, false);
    }
    layout->format = file->format;
    layout->path = name->path;
    enum status status = file->format->examine(file, request, layout, err);
    layout_finish(layout);
    return status;
}

enum status row_file_open(struct row_file *file, const struct source_name *name,
                          const struct layout *layout, struct error *err)
{
    return open_as(file, name, layout->format, layout, err);
}

enum status row_file_open_parts(struct row_file *file, const struct source_name *name,
                                const struct layout *layout, struct error *err)
{
    row_file_close(file);
    file->format = layout->format;
    file->layout = layout;
    file->name = *name;
    TRY(records_open_parts(&file->records, name, err));
    file->records.csv_delimiter = layout_quoted_delimiter(layout);
    return STATUS_OK;
}

bool row_file_is_stream(const struct row_file *file)
{
    return file_format_is_typed(file->format) ? file->layout->block_starts == NULL
                                              : !input_is_plain_file(file->records.encoding.input);
}

void row_file_close(struct row_file *file)
{
    if (file->format != NULL && file_format_is_typed(file->format)) {
        file->format->close(file);
    }
    records_close(&file->records);
    file->format = NULL;
}

void row_file_fini(struct row_file *file)
{
    row_file_close(file);
    records_fini(&file->records);
}

static enum status verify_block(struct row_file *file, size_t block, bool *is_same,
                                struct error *err)
{
    struct data_checksum *known = file->name.checksum;
    struct data_checksum now = *known;
    TRY(file->format->checksum(file, block, &now, err));
    *is_same = known->bytes == 0 || (now.bytes == known->bytes && now.crc == known->crc);
    *known = *is_same ? now : *known;
    return STATUS_OK;
}

enum status row_file_seek(struct row_file *file, size_t block, struct error *err)
{
    bool is_same = true;
    if (file_format_is_typed(file->format) && file->name.checksum != NULL) {
        TRY(verify_block(file, block, &is_same, err));
    }
    return is_same ? file->format->seek(file, block, err)
                   : source_fail_changed(file->name.path, err);
}

double row_file_position(const struct row_file *file)
{
    return file_format_is_typed(file->format) ? file->format->position(file)
                                              : records_position(&file->records);
}

enum status row_file_verify(struct row_file *file, const struct source_name *name,
                            const struct layout *layout, size_t block, bool *is_same,
                            struct error *err)
{
    if (!file_format_is_typed(layout->format)) {
        return source_verify(name, is_same, err);
    }
    if (file->format == NULL || file->layout != layout) {
        TRY(row_file_open(file, name, layout, err));
    }
    file->name.checksum = name->checksum;
    return verify_block(file, block, is_same, err);
}

void row_file_blame(const char *path, const struct layout *layout, uint64_t line, struct error *err)
{
    error_prefix(err, "%s%s%" PRIu64, path, file_format_is_typed(layout->format) ? ": row " : ":",
                 line);
}
