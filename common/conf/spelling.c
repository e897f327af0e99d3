#include "common/conf/spelling.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    WORD_BYTES_MAX = 64,
    BYTES_PER_EDIT = 3
};

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t spelling_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    a_size = MIN_OF(a_size, WORD_BYTES_MAX);
    b_size = MIN_OF(b_size, WORD_BYTES_MAX);
    /* edits[i][j] is the distance between the first i bytes of `a` and the first j of `b`. */
    uint8_t edits[WORD_BYTES_MAX + 1][WORD_BYTES_MAX + 1] = {{0}};
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN_OF(edits[i - 1][j], edits[i][j - 1]) + 1;
            best = MIN_OF(best, edits[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
                best = MIN_OF(best, edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = (uint8_t)best;
        }
    }
    return edits[a_size][b_size];
}

bool spelling_is_near(struct bytes wrong, struct bytes word)
{
    if (wrong.size >= BYTES_PER_EDIT && wrong.size < word.size &&
        strncasecmp(wrong.data, word.data, wrong.size) == 0) {
        return true;
    }
    size_t size = MIN_OF(MAX_OF(wrong.size, word.size), WORD_BYTES_MAX);
    size_t distance = spelling_distance(wrong.data, wrong.size, word.data, word.size);
    return distance < size && distance <= MAX_OF(size / BYTES_PER_EDIT, 1);
}

const char *spelling_nearest(const char *wrong, const char *const *words, size_t count)
{
    const char *nearest = NULL;
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        struct bytes given = {wrong, strlen(wrong)};
        struct bytes word = {words[i], strlen(words[i])};
        size_t distance = spelling_distance(given.data, given.size, word.data, word.size);
        if (distance < best && spelling_is_near(given, word)) {
            best = distance;
            nearest = words[i];
        }
    }
    return nearest;
}

struct spelling_advice spelling_advise(const char *wrong, const char *const *words, size_t count)
{
    struct spelling_advice advice = {"the choices are"};
    const char *nearest = spelling_nearest(wrong, words, count);
    if (nearest != NULL) {
        snprintf(advice.text, sizeof advice.text, "did you mean '%.64s'?", nearest);
        return advice;
    }
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(advice.text);
        size_t room = sizeof advice.text - size;
        if (room < WORD_BYTES_MAX + sizeof ", , ...") {
            snprintf(advice.text + size, room, ", ...");
            break;
        }
        snprintf(advice.text + size, room, "%s %.64s", i == 0 ? ":" : ",", words[i]);
    }
    return advice;
}
