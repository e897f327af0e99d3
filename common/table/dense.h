/* dense.h: dense variables, cut into blocks. A block is a row of a table like any other, with an
 * id made from the variable's name, so it is spread across servers, summed, saved and re-sharded
 * by the same code. Read-only once built; any thread. */
#pragma once

#include "common/table/schema.h"

enum {
    DENSE_BLOCK_FLOATS = 128
};

/* Where variables lie in the caller's flat array. Starts as {0}. */
struct dense_layout {
    struct buffer ids;  /* Of the blocks. */
    struct buffer runs; /* An offset and a length for each variable. */
    size_t blocks;
};

/* Adds the variable at flat[offset], of `floats` values. */
MUST_USE enum status dense_layout_add(struct dense_layout *layout, const char *name, size_t offset,
                                      size_t floats, struct error *err);
void dense_layout_fini(struct dense_layout *layout);

/* All the blocks, with `blocks` as their values: [layout->blocks][DENSE_BLOCK_FLOATS]. */
struct rows dense_rows(const struct dense_layout *layout, float *blocks);
/* A variable's last block is filled up with zeros. */
void dense_to_blocks(const struct dense_layout *layout, const float *flat, float *blocks);
void dense_from_blocks(const struct dense_layout *layout, const float *blocks, float *flat);
