/* spelling.h: the valid word nearest to a wrong one, for "did you mean". Any thread. */
#pragma once

#include <stddef.h>

/* The edits between two words: a byte added, dropped or changed, or two neighbours swapped. Letter
 * case is ignored, and so is anything past the 64th byte. */
size_t spelling_distance(const char *a, size_t a_size, const char *b, size_t b_size);

/* The first of the nearest `words`; NULL if there are none. */
const char *spelling_nearest(const char *wrong, const char *const *words, size_t count);
