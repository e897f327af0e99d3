/* arena.h: small allocations that are all freed together. One thread at a time. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

/* Starts as {0}. */
struct arena {
    struct arena_block *newest;
};

/* Zeroed. Each returns NULL if out of memory. */
void *arena_alloc(struct arena *arena, size_t size);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
void arena_fini(struct arena *arena);
