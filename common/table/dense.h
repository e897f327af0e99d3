/* dense.h: dense variables, cut into blocks. A block is a row of a table like any other, with an
 * id made from the variable's name, so it is spread across servers, summed, saved and re-sharded
 * by the same code. Read-only once built; any thread. */
#pragma once

#include "common/table/schema.h"

enum {
    DENSE_BLOCK_FLOATS = 128
};

struct dense_block {
    size_t offset, floats; /* In the flat array. */
};

/* Where variables lie in the caller's flat array. Starts as {0}. */
struct dense_layout {
    struct buffer ids;    /* Of the blocks. */
    struct buffer places; /* Of struct dense_block. */
    size_t blocks;
};

/* Adds the variable at flat[offset], of `floats` values. */
MUST_USE enum status dense_layout_add(struct dense_layout *layout, const char *name, size_t offset,
                                      size_t floats, struct error *err);
/* Adds to `selected` the blocks that belong to one of the parts. */
MUST_USE enum status dense_layout_select(const struct dense_layout *layout, size_t part,
                                         struct division parts, struct dense_layout *selected,
                                         struct error *err);
void dense_layout_fini(struct dense_layout *layout);

static inline struct dense_block dense_block_at(const struct dense_layout *layout, size_t block)
{
    return ((const struct dense_block *)layout->places.data)[block];
}

/* All the blocks, with `blocks` as their values: [layout->blocks][DENSE_BLOCK_FLOATS]. */
struct rows dense_rows(const struct dense_layout *layout, float *blocks);
/* A variable's last block is filled up with zeros. */
void dense_to_blocks(const struct dense_layout *layout, const float *flat, float *blocks);
void dense_from_blocks(const struct dense_layout *layout, const float *blocks, float *flat);
/* Divides the layout's variables, and leaves the rest of the array. */
void dense_divide(const struct dense_layout *layout, float *flat, float divisor);
