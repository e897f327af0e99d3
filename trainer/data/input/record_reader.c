#include "trainer/data/input/record_reader.h"

#include "common/base/memory.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Small enough to stay in the core's own cache between the read and the copy out. */
    BUFFER_FIRST_BYTES = 128 << 10,
    ANY_DELIMITER = '\n'
};

static enum status read_part(struct records *records, struct error *err)
{
    struct text_part *part = &records->part;
    size_t size;
    TRY(source_read_at(records->name.path, part->fd >= 0 ? part->fd : records->source.fd,
                       records->offset, records->data + records->end,
                       MIN_OF(records->capacity - records->end, part->end_offset - records->offset),
                       &size, err));
    if (part->takes_crc) {
        part->crc = crc64_ecma_refl(part->crc, (const uint8_t *)records->data + records->end, size);
    }
    records->end += size;
    records->offset += size;
    records->at_end = records->offset == part->end_offset;
    return size > 0 ? STATUS_OK : source_fail_changed(records->name.path, err);
}

/* Moves the unfinished record to the front of the buffer. */
static enum status make_room(struct records *records, struct error *err)
{
    size_t kept = records->end - records->start;
    if (kept >= records->capacity / 2) {
        size_t capacity = MAX_OF(2 * records->capacity, BUFFER_FIRST_BYTES);
        char *data = realloc(records->data, capacity);
        if (data == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        records->data = data;
        records->capacity = capacity;
    }
    memmove(records->data, records->data + records->start, kept);
    records->holds_start &= records->start == 0;
    records->start = 0;
    records->end = kept;
    return STATUS_OK;
}

static enum status refill(struct records *records, struct error *err)
{
    TRY(make_room(records, err));
    size_t kept = records->end;
    if (records->has_parts) {
        return read_part(records, err);
    }
    size_t size;
    TRY(encoding_read(&records->encoding, records->data + kept, records->capacity - kept, &size,
                      err));
    records->end += size;
    records->offset += size;
    records->at_end = records->end < records->capacity;
    return STATUS_OK;
}

static void start_file(struct records *records, const struct source_name *name)
{
    records_close(records);
    *records = (struct records){.encoding = records->encoding,
                                .name = *name,
                                .holds_start = true,
                                .data = records->data,
                                .capacity = records->capacity};
}

enum status records_open(struct records *records, const struct source_name *name, struct error *err)
{
    start_file(records, name);
    TRY(encoding_open(&records->encoding, name, err));
    records->offset = records->encoding.mark_bytes;
    return refill(records, err);
}

enum status records_open_parts(struct records *records, const struct source_name *name,
                               struct error *err)
{
    start_file(records, name);
    records->has_parts = records->at_end = true;
    TRY(source_open(&records->source, name, err));
    return make_room(records, err);
}

void records_seek_part(struct records *records, const struct text_part *part)
{
    records->part = *part;
    records->start = records->end = 0;
    records->offset = part->start.offset;
    records->lines_given = part->start.lines_before;
    records->at_end = false;
}

struct text_place records_tell(const struct records *records)
{
    return (struct text_place){records->offset - (records->end - records->start),
                               records->lines_given};
}

bool records_are_converted(const struct records *records)
{
    return records->encoding.name != NULL || records->encoding.has_lone_returns;
}

enum status records_seek(struct records *records, uint64_t line, struct error *err)
{
    /* Opening again would run data.pipe_command again. */
    if (!records->holds_start) {
        struct source_name name = records->name;
        TRY(records_open(records, &name, err));
    }
    records->start = 0;
    records->lines_given = 0;
    while (records->lines_given + 1 < line && (records->start < records->end || !records->at_end)) {
        const char *newline =
            memchr(records->data + records->start, '\n', records->end - records->start);
        records->start = newline == NULL ? records->end : (size_t)(newline + 1 - records->data);
        records->lines_given += newline != NULL;
        if (newline == NULL && !records->at_end) {
            TRY(refill(records, err));
        }
    }
    return STATUS_OK;
}

void records_close(struct records *records)
{
    encoding_close(&records->encoding);
    if (records->has_parts) {
        source_close(&records->source);
        records->has_parts = false;
    }
}

void records_fini(struct records *records)
{
    records_close(records);
    encoding_fini(&records->encoding);
    free(records->data);
    *records = (struct records){0};
}

struct extent {
    const char *stop; /* The newline that ends the record, or the end of the bytes at hand. */
    uint64_t lines;
    bool in_quotes; /* At `stop`. */
};

static const char *find_or_end(const char *text, const char *end, char byte)
{
    const char *found = memchr(text, byte, (size_t)(end - text));
    return found == NULL ? end : found;
}

/* A quote counts only at the start of a cell, so that 5" in the middle of one is plain text. */
static bool opens_cell(const char *record, const char *quote, char delimiter)
{
    while (delimiter != ' ' && quote > record && quote[-1] == ' ') {
        quote--;
    }
    return quote == record || quote[-1] == delimiter ||
           (delimiter == ANY_DELIMITER && strchr(",;|", quote[-1]) != NULL);
}

static bool follows_backslash(const char *start, const char *quote)
{
    const char *at = quote;
    while (at > start && at[-1] == '\\') {
        at--;
    }
    return (quote - at) % 2 == 1;
}

static struct extent measure_csv(const struct job *job, const char *text, const char *end,
                                 char delimiter)
{
    struct extent extent = {find_or_end(text, end, '\n'), 1, false};
    const char *just_closed = NULL;
    for (const char *at = text;;) {
        const char *quote = find_or_end(at, extent.stop, '"');
        if (quote < extent.stop) {
            if (extent.in_quotes && job->data.escape == ESCAPE_BACKSLASH &&
                follows_backslash(at, quote)) {
                just_closed = NULL;
            } else if (extent.in_quotes) {
                extent.in_quotes = false;
                just_closed = quote + 1;
            } else {
                /* A doubled quote closes the cell and opens it again. */
                extent.in_quotes = quote == just_closed || opens_cell(text, quote, delimiter);
            }
            at = quote + 1;
        } else if (extent.in_quotes && extent.stop < end) {
            at = extent.stop + 1;
            extent.stop = find_or_end(at, end, '\n');
            extent.lines++;
        } else {
            return extent;
        }
    }
}

static bool is_blank(const char *text, size_t size)
{
    while (size > 0 && text[size - 1] == ' ') {
        size--;
    }
    return size == 0;
}

static enum status fail_unending(const struct records *records, struct extent extent,
                                 struct error *err)
{
    if (extent.in_quotes || extent.lines > 1) {
        error_set(err, "a quoted cell is never closed; end it with \", and write a quote inside "
                       "it as \"\", or set data.escape to backslash if the file writes \\\"");
    } else {
        error_set(err, "the line is longer than the limit of %d bytes", RECORD_BYTES_MAX);
    }
    return FAIL_WRAP(err, STATUS_INVALID, "%s:%" PRIu64, records->name.path,
                     records->lines_given + 1);
}

enum status records_next(struct records *records, struct record *out, struct error *err)
{
    while (records->start < records->end || !records->at_end) {
        const char *text = records->data + records->start;
        const char *end = records->data + records->end;
        /* Where files were joined, a mark may start any line. */
        if (end - text >= 3 && *text == BYTE_ORDER_MARK[0] &&
            memcmp(text, BYTE_ORDER_MARK, 3) == 0) {
            records->start += 3;
            continue;
        }
        struct extent extent =
            records->csv_delimiter != 0
                ? measure_csv(records->name.job, text, end, records->csv_delimiter)
                : (struct extent){find_or_end(text, end, '\n'), 1, false};
        size_t size = (size_t)(extent.stop - text);
        /* CR CR LF is what a CRLF writer leaves in a file opened as text on Windows. */
        for (int i = 0; i < 2 && size > 0 && text[size - 1] == '\r'; i++) {
            size--;
        }
        if (size > RECORD_BYTES_MAX || (extent.in_quotes && records->at_end)) {
            return fail_unending(records, extent, err);
        }
        if (extent.stop == end && !records->at_end) {
            TRY(refill(records, err));
            continue;
        }
        *out = (struct record){text, size, records->lines_given + 1, extent.lines > 1};
        records->lines_given += extent.lines;
        records->start = (size_t)(extent.stop - records->data) + (extent.stop < end);
        if (!is_blank(text, size)) {
            return STATUS_OK;
        }
    }
    return STATUS_END;
}

struct record records_join_quoted(const struct records *records, struct record line)
{
    const char *delimiter = records->name.job->data.delimiter;
    const char *end = records->data + records->end;
    struct extent extent = measure_csv(records->name.job, line.text, end,
                                       (char)(delimiter == NULL ? ANY_DELIMITER : *delimiter));
    if (extent.lines > 1 && !extent.in_quotes && (extent.stop < end || records->at_end)) {
        line.size = (size_t)(extent.stop - line.text);
        while (line.text[line.size - 1] == '\r') {
            line.size--;
        }
    }
    return line;
}

double records_position(const struct records *records)
{
    return input_position(records->encoding.input, records->end - records->start);
}
