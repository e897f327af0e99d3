/* dropout.h: which elements dropout keeps. The CPU and the GPU compile this same rule. A mask is a
 * pure function of its key, so the backward pass computes it again and nothing is stored. */
#pragma once

#include "common/base/hash.h"

#ifdef __CUDACC__
#define DROPOUT_INLINE static inline __device__
#else
#define DROPOUT_INLINE static inline
#endif

struct dropout {
    uint64_t key;
    uint32_t threshold; /* A draw below this drops its element. */
    float scale;        /* Of the others. */
};

/* `rate` is at least 0, and below 1. */
DROPOUT_INLINE struct dropout dropout_make(uint64_t step_key, size_t op, float rate)
{
    struct dropout dropout = {hash_draw(step_key, op), (uint32_t)(rate * 0x1p32F), 1 / (1 - rate)};
    return dropout;
}

/* MurmurHash3's finalizer on a Weyl sequence. In 32 bits, a loop over columns vectorizes. */
DROPOUT_INLINE uint32_t dropout_draw(uint32_t key, uint32_t index)
{
    uint32_t value = key + index * 0x9e3779b9U;
    value = (value ^ (value >> 16)) * 0x85ebca6bU;
    value = (value ^ (value >> 13)) * 0xc2b2ae35U;
    return value ^ (value >> 16);
}

/* 0, or the scale. */
DROPOUT_INLINE float dropout_factor(struct dropout dropout, uint32_t row, uint32_t column)
{
    uint32_t row_key = dropout_draw((uint32_t)dropout.key, row) ^ (uint32_t)(dropout.key >> 32);
    return dropout_draw(row_key, column) < dropout.threshold ? 0 : dropout.scale;
}
