/* memory.h: aligned blocks, huge pages and growing buffers. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))

enum {
    CACHE_LINE_BYTES = 64
};

static inline size_t round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

/* Zeroed and aligned to a cache line; release with free(). NULL on failure or overflow. */
void *memory_aligned(size_t count, size_t item_bytes);

/* Zeroed address space that costs nothing until touched, on huge pages where the kernel has
 * them. NULL on failure. */
void *memory_map(size_t bytes);
void memory_unmap(void *start, size_t bytes);
/* Gives back the whole pages inside a part of a mapping. They stay readable, as zeros. */
void memory_release(void *start, size_t bytes);

/* Bytes that belong to someone else. */
struct bytes {
    const void *data;
    size_t size;
};

bool bytes_equal(struct bytes a, struct bytes b);

/* A growing array of bytes, aligned as malloc aligns. Starts as {0}. A failed append sets
 * `failed` and later ones do nothing, so that a run of appends needs one check at its end. */
struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Makes room for `capacity` bytes in all. */
MUST_USE bool buffer_reserve(struct buffer *buffer, size_t capacity);
/* Adds `size` unset bytes and returns the first; NULL on failure. */
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
/* Appends text, and keeps a NUL after it that `size` does not count. */
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
/* What buffer_printf wrote; "" if nothing. */
const char *buffer_text(const struct buffer *buffer);
/* Empties the buffer and keeps its memory. */
void buffer_clear(struct buffer *buffer);
void buffer_fini(struct buffer *buffer);

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static inline struct bytes text_bytes(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

/* For qsort and bsearch. */
static inline int compare_uint64(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}
