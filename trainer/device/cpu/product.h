/* product.h: matrices, their products, and the parts that a product is cut into. */
#pragma once

#include "common/base/memory.h"

/* Row-major. */
struct matrix {
    float *data;
    size_t rows, columns, stride;
};

/* Element (i, j) is data[i * row_step + j * column_step], so a transpose only swaps the steps. */
struct operand {
    const float *data;
    size_t row_step, column_step;
};

/* c = a[c.rows][depth] * b[depth][c.columns]. One step of a and one of b must be 1. */
struct product {
    struct operand a, b;
    size_t depth;
    struct matrix c;
    const float *bias; /* [c.columns], added to each row; or NULL. */
    bool accumulate;   /* Add to c, and ignore the bias. */
    bool relu;
    bool partial; /* More terms will be added to c, so the ReLU waits. */
};

static inline float *row_of(struct matrix matrix, size_t row)
{
    return matrix.data + row * matrix.stride;
}

static inline struct operand transposed(struct operand operand)
{
    return (struct operand){operand.data, operand.column_step, operand.row_step};
}

/* The size that cuts `total` into the fewest blocks of at most `most`, as evenly as it can. */
static inline size_t even_block(size_t total, size_t most)
{
    size_t blocks = (total + most - 1) / most;
    return blocks == 0 ? 1 : (total + blocks - 1) / blocks;
}

/* Each returns the part of `p` from `first` on: `most` rows, columns or terms, or all that are
 * left. Parts of the terms must be run in order. */

static inline struct product product_rows(struct product p, size_t first, size_t most)
{
    p.a.data += first * p.a.row_step;
    p.c.data = row_of(p.c, first);
    p.c.rows = MIN_OF(p.c.rows - first, most);
    return p;
}

static inline struct product product_columns(struct product p, size_t first, size_t most)
{
    p.b.data += first * p.b.column_step;
    p.bias = p.bias == NULL ? NULL : p.bias + first;
    p.c.data += first;
    p.c.columns = MIN_OF(p.c.columns - first, most);
    return p;
}

static inline struct product product_terms(struct product p, size_t first, size_t most)
{
    p.a.data += first * p.a.column_step;
    p.b.data += first * p.b.row_step;
    p.accumulate = p.accumulate || first > 0;
    p.partial = p.partial || first + most < p.depth;
    p.depth = MIN_OF(p.depth - first, most);
    return p;
}
