/* buffers.h: reads the buffers of an Arrow array. `at` is a place in them, so it includes the
 * array's offset. Any thread. */
#pragma once

#include "trainer/data/arrow/arrow_schema.h"

#include <string.h>

static inline bool arrow_bit(const void *bits, int64_t at)
{
    return (((const uint8_t *)bits)[at >> 3] >> (at & 7) & 1) != 0;
}

static inline bool arrow_is_null(const struct ArrowArray *array, int64_t at)
{
    return array->null_count != 0 && (array->n_buffers == 0 || (array->buffers[0] != NULL &&
                                                                !arrow_bit(array->buffers[0], at)));
}

static inline int64_t arrow_signed(const void *values, int32_t width, int64_t at)
{
    switch (width) {
    case 8:
        return ((const int64_t *)values)[at];
    case 4:
        return ((const int32_t *)values)[at];
    case 2:
        return ((const int16_t *)values)[at];
    default:
        return ((const int8_t *)values)[at];
    }
}

static inline uint64_t arrow_unsigned(const void *values, int32_t width, int64_t at)
{
    return (uint64_t)arrow_signed(values, width, at) & UINT64_MAX >> (64 - 8 * width);
}

/* The entry of its dictionary that a value stands for. A damaged file's may lie past the end. */
static inline uint64_t arrow_index(const struct arrow_column *column,
                                   const struct ArrowArray *array, int64_t at)
{
    return column->index_is_signed
               ? (uint64_t)arrow_signed(array->buffers[1], column->index_width, at)
               : arrow_unsigned(array->buffers[1], column->index_width, at);
}
