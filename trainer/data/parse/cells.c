#include "trainer/data/parse/cells.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    BLOCK_BYTES = 64,
    STARTS_PER_ROUND = 8
};

/* A record has at most one cell more than it has bytes. */
static uint32_t *reserve_starts(struct cells *cells, size_t size)
{
    struct buffer *storage = &cells->start_storage;
    size_t bytes = (size + 2 + STARTS_PER_ROUND) * sizeof(uint32_t);
    return bytes <= storage->capacity || buffer_reserve(storage, bytes) ? (void *)storage->data
                                                                        : NULL;
}

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && *at == ' ') {
        at++;
    }
    return at;
}

bool dialect_quotes_delimiters(const struct dialect *dialect)
{
    char first = *(const char *)dialect->delimiter.data;
    return dialect->delimiter.size == 1 && first != '\t' && first != '\001';
}

/* Copies the quoted text that opens at `at`, and moves `*out` on. Returns what follows the closing
 * quote, or NULL if there is none. */
static inline const char *copy_quoted(const char *at, const char *end, bool has_backslashes,
                                      char **out)
{
    char *target = *out;
    for (at++; at < end; at++) {
        if (has_backslashes && *at == '\\' && at + 1 < end && (at[1] == '"' || at[1] == '\\')) {
            at++;
        } else if (*at == '"' && (++at == end || *at != '"')) {
            *out = target;
            return at;
        }
        *target++ = *at;
    }
    return NULL;
}

/* Copies the cell at `at`, and moves `*out` on. Returns its delimiter or `end`; NULL if wrong. */
static inline const char *copy_cell(const char *at, const char *end, const struct dialect *dialect,
                                    char **out)
{
    struct bytes delimiter = dialect->delimiter;
    char first = *(const char *)delimiter.data;
    at = first == ' ' && !dialect->joins_spaces ? at : skip_spaces(at, end);
    bool quoted = at < end && *at == '"';
    if (quoted && dialect_quotes_delimiters(dialect)) {
        const char *after = copy_quoted(at, end, dialect->has_backslashes, out);
        after = after == NULL || first == ' ' ? after : skip_spaces(after, end);
        return after == NULL || (after < end && *after != first) ? NULL : after;
    }
    const char *stop = delimiter.size == 1
                           ? memchr(at, first, (size_t)(end - at))
                           : memmem(at, (size_t)(end - at), delimiter.data, delimiter.size);
    stop = stop == NULL ? end : stop;
    size_t size = (size_t)(stop - at);
    while (size > 0 && at[size - 1] == ' ') {
        size--;
    }
    char *start = *out;
    if (!quoted || copy_quoted(at, at + size, dialect->has_backslashes, out) != at + size) {
        memcpy(start, at, size);
        *out = start + size;
    }
    return stop;
}

static bool is_ascii(const char *text, size_t size)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < size; i += sizeof seen) {
        uint64_t bytes;
        memcpy(&bytes, text + i, sizeof bytes);
        seen |= bytes;
    }
    return (seen & UINT64_C(0x8080808080808080)) == 0;
}

/* Inlined, so that the usual dialect is not slowed by the others. */
__attribute__((always_inline)) static inline enum status split_each(struct cells *cells,
                                                                    const char *text, size_t size,
                                                                    const struct dialect *dialect,
                                                                    struct error *err)
{
    uint32_t *starts = reserve_starts(cells, size);
    if (starts == NULL || !buffer_reserve(&cells->cleaned, size + 1 + CELLS_PADDING_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    while (dialect->joins_spaces && size > 0 && text[size - 1] == ' ') {
        size--;
    }
    char *cleaned = (char *)cells->cleaned.data;
    char *out = cleaned;
    cells->text = cleaned;
    cells->starts = starts;
    cells->count = 0;
    cells->is_ascii = is_ascii(text, size);
    starts[0] = 0;
    for (const char *at = text;; at += dialect->delimiter.size) {
        at = copy_cell(at, text + size, dialect, &out);
        if (at == NULL) {
            return FAIL(err, STATUS_INVALID,
                        "column %zu: a quoted cell does not end at its closing quote; write a "
                        "quote inside it as \"\"",
                        cells->count + 1);
        }
        *out++ = ',';
        starts[++cells->count] = (uint32_t)(out - cleaned);
        if (at == text + size) {
            return STATUS_OK;
        }
    }
}

enum status cells_split_portable(struct cells *cells, const char *text, size_t size, char delimiter,
                                 struct error *err)
{
    return split_each(cells, text, size, &(struct dialect){.delimiter = {&delimiter, 1}}, err);
}

enum status cells_split_dialect(struct cells *cells, struct bytes text,
                                const struct dialect *dialect, struct error *err)
{
    char first = *(const char *)dialect->delimiter.data;
    if (dialect->delimiter.size == 1 && first != ' ' &&
        !(dialect->has_backslashes && memchr(text.data, '\\', text.size) != NULL)) {
        return cells_split(cells, text.data, text.size, first, err);
    }
    return split_each(cells, text.data, text.size, dialect, err);
}

#ifdef __SSE2__

/* One bit for each byte of a block. */
struct block_marks {
    uint64_t delimiters;
    uint64_t unclean; /* Spaces and quotes. */
};

static inline struct block_marks mark_block(const char *block, __m128i delimiter, __m128i *seen)
{
    struct block_marks marks = {0, 0};
    for (int i = 0; i < BLOCK_BYTES; i += 16) {
        __m128i bytes = _mm_loadu_si128((const void *)(block + i));
        *seen = _mm_or_si128(*seen, bytes);
        /* A space and a quote differ in one bit. */
        __m128i unclean =
            _mm_cmpeq_epi8(_mm_or_si128(bytes, _mm_set1_epi8(' ' ^ '"')), _mm_set1_epi8('"'));
        marks.delimiters |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, delimiter)) << i;
        marks.unclean |= (uint64_t)_mm_movemask_epi8(unclean) << i;
    }
    return marks;
}

/* Baseline x86-64 has no instruction for this, and the builtin is a call. */
static inline size_t count_bits(uint64_t bits)
{
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

/* Writes the start of the cell after each delimiter. It works in whole rounds, with spare writes
 * past the end, because a loop that stops at the last bit is mispredicted once a block. */
static inline uint32_t *write_starts(uint32_t *out, uint64_t delimiters, uint32_t base)
{
    uint32_t *end = out + count_bits(delimiters);
    do {
        for (int i = 0; i < STARTS_PER_ROUND; i++) {
            out[i] = base + 1 + (uint32_t)__builtin_ctzll(delimiters | UINT64_C(1) << 63);
            delimiters &= delimiters - 1;
        }
        out += STARTS_PER_ROUND;
    } while (out < end);
    return end;
}

__attribute__((always_inline)) static inline enum status
split_blocks(struct cells *cells, const char *text, size_t size, char delimiter, struct error *err)
{
    uint32_t *starts = reserve_starts(cells, size);
    if (starts == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    uint32_t *out = starts;
    *out++ = 0;
    __m128i seen = _mm_setzero_si128();
    for (size_t base = 0; base < size; base += BLOCK_BYTES) {
        struct block_marks marks = mark_block(text + base, _mm_set1_epi8(delimiter), &seen);
        uint64_t inside = UINT64_MAX >> (BLOCK_BYTES - MIN_OF(size - base, BLOCK_BYTES));
        /* Only the first and last byte of a cell can call for cleaning. A block's own ends count
         * as such, so that blocks need not look at each other. */
        uint64_t edges = marks.delimiters << 1 | marks.delimiters >> 1 | 1 | ~(inside >> 1);
        if ((marks.unclean & edges & inside) != 0) {
            return cells_split_portable(cells, text, size, delimiter, err);
        }
        out = write_starts(out, marks.delimiters & inside, (uint32_t)base);
    }
    *out = (uint32_t)size + 1;
    cells->count = (size_t)(out - starts);
    cells->is_ascii = _mm_movemask_epi8(seen) == 0;
    cells->text = text;
    cells->starts = starts;
    return STATUS_OK;
}

/* The same code, which these instructions make a quarter shorter. */
__attribute__((target("avx,bmi,bmi2,popcnt"))) static enum status
split_blocks_bmi(struct cells *cells, const char *text, size_t size, char delimiter,
                 struct error *err)
{
    return split_blocks(cells, text, size, delimiter, err);
}

enum status cells_split(struct cells *cells, const char *text, size_t size, char delimiter,
                        struct error *err)
{
    if (__builtin_cpu_supports("avx") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt")) {
        return split_blocks_bmi(cells, text, size, delimiter, err);
    }
    return split_blocks(cells, text, size, delimiter, err);
}

#else

enum status cells_split(struct cells *cells, const char *text, size_t size, char delimiter,
                        struct error *err)
{
    return cells_split_portable(cells, text, size, delimiter, err);
}

#endif

void cells_fini(struct cells *cells)
{
    buffer_fini(&cells->start_storage);
    buffer_fini(&cells->cleaned);
    buffer_fini(&cells->scratch);
    *cells = (struct cells){0};
}

void cells_start_appending(struct cells *cells, size_t kept)
{
    uint32_t size = kept == 0 ? 0 : cells->starts[kept];
    if (kept > 0 && cells->text == (const char *)cells->cleaned.data) {
        cells->cleaned.size = size;
    } else {
        buffer_clear(&cells->cleaned);
        buffer_append(&cells->cleaned, cells->text, size);
    }
    cells->count = kept;
    cells->start_storage.size = kept * sizeof size;
    buffer_append(&cells->start_storage, &size, sizeof size);
}

void cells_append(struct cells *cells, struct bytes text)
{
    struct buffer *cleaned = &cells->cleaned;
    struct buffer *starts = &cells->start_storage;
    size_t end = cleaned->size + text.size + 1;
    cells->count++;
    if ((end > cleaned->capacity && !buffer_reserve(cleaned, end)) ||
        (starts->size + sizeof(uint32_t) > starts->capacity &&
         !buffer_reserve(starts, starts->size + sizeof(uint32_t)))) {
        return;
    }
    if (text.size > 0) {
        memcpy(cleaned->data + cleaned->size, text.data, text.size);
    }
    cleaned->data[end - 1] = ',';
    cleaned->size = end;
    memcpy(starts->data + starts->size, &(uint32_t){(uint32_t)end}, sizeof(uint32_t));
    starts->size += sizeof(uint32_t);
}

enum status cells_end_appending(struct cells *cells, struct error *err)
{
    if (!buffer_reserve(&cells->cleaned, cells->cleaned.size + CELLS_PADDING_BYTES) ||
        cells->start_storage.failed) {
        return FAIL_NO_MEMORY(err);
    }
    cells->text = (const char *)cells->cleaned.data;
    cells->starts = (const uint32_t *)(void *)cells->start_storage.data;
    return STATUS_OK;
}

enum status cells_copy_padded(struct buffer *copy, struct bytes text, struct error *err)
{
    buffer_clear(copy);
    if (!buffer_reserve(copy, text.size + CELLS_PADDING_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    buffer_append(copy, text.data, text.size);
    memset(copy->data + copy->size, 0, CELLS_PADDING_BYTES); /* So that ASCII is seen as such. */
    return STATUS_OK;
}
