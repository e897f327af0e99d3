/* record_reader.h: cuts a file into records: lines, or in CSV several lines if a quoted cell spans
 * them. Drops line ends, blank lines and byte order marks. One thread at a time. */
#pragma once

#include "trainer/data/input/encoding.h"

#include <stdbool.h>

enum {
    RECORD_BYTES_MAX = 4 << 20
};

struct record {
    const char *text; /* Valid until the next call. */
    size_t size;
    uint64_t line; /* Where it starts, from 1. */
    bool spans_lines;
};

/* Its size, if its lines ended with LF alone. */
static inline size_t record_plain_size(const struct record *record)
{
    size_t size = record->size;
    for (size_t i = 0; record->spans_lines && i < record->size; i++) {
        size -= record->text[i] == '\r';
    }
    return size;
}

/* Between two records. */
struct text_place {
    uint64_t offset; /* In the file, unless records_are_converted. */
    uint64_t lines_before;
};

struct text_part {
    struct text_place start;
    uint64_t end_offset;
    int fd; /* Of a copy to read in place of the file, or -1. */
    bool takes_crc;
    uint64_t crc; /* Of what has been read of it, as in a data_checksum. */
};

/* Starts as {0}, and keeps its buffer from one file to the next. */
struct records {
    struct encoding encoding;
    struct source_name name;
    char csv_delimiter; /* 0 if quotes are plain text. May be changed between records. */
    bool at_end;
    bool holds_start; /* `data` still begins with the file's first byte. */
    char *data;
    size_t capacity, start, end; /* Bytes from `start` to `end` are read but not yet given out. */
    uint64_t lines_given;
    uint64_t offset; /* Of `end`, as in a text_place. */
    /* If it is read in parts, `encoding` is closed, and these are in use. */
    bool has_parts;
    struct source source;
    struct text_part part;
};

/* Closes the file before, if any. */
MUST_USE enum status records_open(struct records *records, const struct source_name *name,
                                  struct error *err);
/* Goes to the start of `line`, taking any quotes above it as plain text. */
MUST_USE enum status records_seek(struct records *records, uint64_t line, struct error *err);

struct text_place records_tell(const struct records *records);
/* Whether the text is not the file's own bytes, for its encoding or its line ends. */
bool records_are_converted(const struct records *records);
/* As records_open, for a local file whose records will be read between places that are known. */
MUST_USE enum status records_open_parts(struct records *records, const struct source_name *name,
                                        struct error *err);
/* The part's end then counts as the file's. */
void records_seek_part(struct records *records, const struct text_part *part);

void records_close(struct records *records);
void records_fini(struct records *records);

/* STATUS_END after the last record. STATUS_INVALID for one that is too long or never ends. */
MUST_USE enum status records_next(struct records *records, struct record *out, struct error *err);

/* While the delimiter is unknown and quotes are plain text: the `line` just given out, with the
 * lines that a quoted cell would join to it. Those are still given out in their turn. */
struct record records_join_quoted(const struct records *records, struct record line);

/* About how many of the file's own bytes lie behind the records given out. */
double records_position(const struct records *records);
