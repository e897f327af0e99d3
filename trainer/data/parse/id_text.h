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

/* Whether one of the first `size` bytes, from 1 to 8, may be punctuation. Eight must be readable.
 */
static inline bool id_text_has_punctuation(const void *text, size_t size)
{
    uint64_t bytes;
    memcpy(&bytes, text, sizeof bytes);
    /* Digits have bit 4 and letters bit 6; + - . and / have neither. */
    return (~(bytes | bytes >> 2) & UINT64_C(0x1010101010101010)) << (64 - 8 * size) != 0;
}

/* For hot loops: false only if the text, of up to 16 bytes and padded as a cell is, is canonical.
 */
static inline bool id_text_may_differ(struct bytes text)
{
    const char *start = text.data;
    if (text.size > 8) {
        return id_text_has_punctuation(start, 8) ||
               id_text_has_punctuation(start + text.size - 8, 8);
    }
    return text.size > 0 &&
           (id_text_has_punctuation(start, text.size) || *start == 'T' || *start == 'F');
}
