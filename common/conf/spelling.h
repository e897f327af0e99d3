/* spelling.h: the valid word nearest to a wrong one, for "did you mean". Any thread. */
#pragma once

#include "common/base/memory.h"

/* The edits between two words: a byte added, dropped or changed, or two neighbours swapped. Letter
 * case is ignored, and so is anything past the 64th byte. */
size_t spelling_distance(const char *a, size_t a_size, const char *b, size_t b_size);

/* Whether a slip could have made `wrong` of `word`: it is one edit away, or at most one in every
 * three bytes, or it is the word's start. */
bool spelling_is_near(struct bytes wrong, struct bytes word);

/* The first of the nearest `words`; NULL if none is near. */
const char *spelling_nearest(const char *wrong, const char *const *words, size_t count);

struct spelling_advice {
    char text[400];
};

/* "did you mean 'a'?" if one of `words` is near, and else "the choices are: a, b". */
struct spelling_advice spelling_advise(const char *wrong, const char *const *words, size_t count);
