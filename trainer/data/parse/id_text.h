/* id_text.h: from the text of a category to its id. Any thread.
 *
 * An id is XXH3 of the value's canonical spelling, so a value has one id however a file writes it.
 * A reader of typed columns prints a value in any spelling on the left, and calls id_of_text.
 *
 *   7  7.  7.00  7e+00  0.7E1       7              -0  -0.0       0
 *   true  True  TRUE                true           likewise       false
 *   2024-01-05  2024/1/5  2024.01.05                              2024-01-05
 *   the same, a space or T, and 00:00  00:00:00  00:00:00.000Z    2024-01-05
 *   2024/01/05T09:30  2024-01-05 09:30:00.000+00:00               2024-01-05 09:30:00
 *   2024-01-05T09:30:00.250                                       2024-01-05 09:30:00.25
 *
 * Any other text is its own spelling: 007, +7, 7.5, 7.50, 20240105, 05/01/2024, a time in another
 * zone than UTC, and 1e5, which may be hexadecimal. An exponent needs a sign, or a point before it.
 * A missing value is spelled with no bytes; the caller decides what is missing.
 *
 * Stored models depend on every one of these rules: they never change. Under `data.ids: literal`
 * none applies. */
#pragma once

#include "trainer/job/job.h"

#include <string.h>

/* Holds a spelling that is no part of the text. */
struct id_spelling {
    char text[32];
};

/* The result lies in `text`, in `room` or in static memory. */
struct bytes id_text_canonical(struct bytes text, struct id_spelling *room);

/* `seed` is the field's. */
uint64_t id_of_text(const struct job *job, struct bytes text, uint64_t seed);

/* Whether one of the first `size` bytes, up to 8, lies below '0', as + - . and / do. Eight must be
 * readable. Either answer may come for text that is not ASCII. */
static inline bool id_text_has_punctuation(const void *text, size_t size)
{
    static const uint64_t top_bits[] = {0,
                                        0x80,
                                        0x8080,
                                        0x808080,
                                        0x80808080,
                                        0x8080808080,
                                        0x808080808080,
                                        0x80808080808080,
                                        0x8080808080808080};
    uint64_t bytes;
    memcpy(&bytes, text, sizeof bytes);
    return ((UINT64_C(0xafafafafafafafaf) - bytes) & top_bits[size]) != 0;
}

/* For hot loops: false only if the text, of up to 16 bytes and padded as a cell is, is its own
 * spelling: it is canonical, and no word for a missing value. */
static inline bool id_text_may_differ(struct bytes text)
{
    static const bool starts_word[256] = {
        ['T'] = true, ['F'] = true, ['N'] = true, ['n'] = true, ['<'] = true, ['\\'] = true};
    const uint8_t *start = text.data;
    if (text.size > 8) {
        return id_text_has_punctuation(start, 8) ||
               id_text_has_punctuation(start + text.size - 8, 8);
    }
    return id_text_has_punctuation(start, text.size) || starts_word[*start];
}
