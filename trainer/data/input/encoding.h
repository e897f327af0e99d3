/* encoding.h: an input as UTF-8 with LF or CRLF line ends. Converts UTF-16 and lines that end with
 * CR alone, and drops a byte order mark. One thread at a time. */
#pragma once

#include "trainer/data/input/decompressor.h"

/* Starts as {0}, and keeps its buffer from one file to the next. */
struct encoding {
    struct input *input; /* NULL while no file is open. */
    const char *path;
    bool is_utf16, is_big_endian, has_lone_returns, input_ended;
    uint32_t high_surrogate; /* The first half of a pair, or 0. */
    struct buffer ready;     /* Converted; given out up to `given`. */
    size_t given;
};

/* Binary data is STATUS_INVALID. encoding_close is needed after a failure too. */
MUST_USE enum status encoding_open(struct encoding *encoding, const struct source_name *name,
                                   struct error *err);
void encoding_close(struct encoding *encoding);
void encoding_fini(struct encoding *encoding);

/* As input_read. */
MUST_USE enum status encoding_read(struct encoding *encoding, char *data, size_t capacity,
                                   size_t *size, struct error *err);
