/* encoding.h: an input as UTF-8 with LF or CRLF line ends. A byte order mark names its encoding, or
 * else data.encoding does; with neither, the bytes pass as they are. Lines that end with CR alone
 * are converted, and the first mark is dropped. One thread at a time. */
#pragma once

#include "trainer/data/input/decompressor.h"

#include <iconv.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Starts as {0}, and keeps its buffers from one file to the next. */
struct encoding {
    struct input *input; /* NULL while no file is open. */
    const char *path;
    /* NULL if nothing is converted. After a mark it has the byte order, so that the converter can
     * start at any character. */
    const char *name;
    iconv_t converter;
    uint64_t lines_converted;
    bool has_lone_returns, input_ended;
    struct buffer raw;   /* Read, and not yet converted. */
    struct buffer ready; /* Converted; given out up to `given`. */
    size_t given;
    size_t mark_bytes; /* What was dropped before the first byte given out. */
};

/* Binary data is STATUS_INVALID. encoding_close is needed after a failure too. */
MUST_USE enum status encoding_open(struct encoding *encoding, const struct source_name *name,
                                   struct error *err);
void encoding_close(struct encoding *encoding);
void encoding_fini(struct encoding *encoding);

/* As input_read. */
MUST_USE enum status encoding_read(struct encoding *encoding, char *data, size_t capacity,
                                   size_t *size, struct error *err);
