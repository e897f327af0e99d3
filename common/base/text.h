/* text.h: small jobs on strings. Any thread. */
#pragma once

#include "common/base/memory.h"

#include <inttypes.h>

/* Copies as much as fits, with a NUL. NULL copies as "". Returns false if it was cut. */
bool text_copy(char *target, size_t size, const char *source);
#define TEXT_COPY(array, source) text_copy((array), sizeof(array), (source))

/* The bytes of the UTF-8 character at `start`, or 0 if it is malformed. */
int text_utf8_length(const char *start);
/* The same, and 0 for a control character too. */
int text_printable_length(const char *start);
/* Replaces control characters and malformed bytes: text from files and peers must not forge lines,
 * steer a terminal, or have the journal show a line as a blob. */
void text_make_printable(char *text);

/* Walks a list of texts that each end in a NUL: pass NULL for the first. NULL after the last. */
const char *texts_next(struct bytes texts, const char *text);
/* NULL if there are not so many. */
const char *texts_at(struct bytes texts, size_t index);

/* A short text, returned by value: `log_info("%s", text_size(bytes).text)`. */
struct short_text {
    char text[32];
};

/* "980 B", "1.5 MiB". */
struct short_text text_size(uint64_t bytes);
/* "250ms", "42s", "3m05s", "2h10m". */
struct short_text text_duration(uint64_t duration_ms);

/* Settings are lines of "key=value". */
struct setting {
    char key[256];
    struct bytes value;
};

/* Reads one line and moves `settings` past it. False at the end. */
bool settings_next(struct bytes *settings, struct setting *line);
/* False if there is no such key. */
bool settings_find(struct bytes settings, const char *key, struct bytes *value);
/* Appends "key (OLD, now NEW)" to `out`, with commas, for each key that both have with different
 * values and that `matters`, which may be NULL. Long values are cut to where they first
 * differ. Returns how many. A lack of memory is reported as one change. */
size_t settings_compare(struct bytes old, struct bytes now, bool (*matters)(const char *key),
                        struct buffer *out);
