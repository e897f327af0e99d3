/* kernel_call.h: the kernels that every device has, and one call of a kernel. A call holds offsets
 * and no addresses, so one list of calls serves every place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A row-major matrix [the batch's rows][columns] in a place's scope. Counted in floats. */
struct view {
    size_t offset;
    size_t columns; /* May be 0. */
    size_t stride;  /* From one row to the next. */
};

/* A forward kernel computes y from x. Its backward kernel computes dx from dy, which are the
 * loss's gradients for x and y. dx may have fewer columns than x: nobody needs the others. */
enum kernel {
    KERNEL_READ_DENSE,      /* y = a run of the batch's dense columns. */
    KERNEL_COPY,            /* y = x, or y += x. */
    KERNEL_EMBED,           /* y = each field's pooled embedding, side by side. */
    KERNEL_EMBED_BACKWARD,  /* Adds dy to the gradients of the embeddings that were read. */
    KERNEL_LINEAR,          /* y = the sum of the fields' linear weights. */
    KERNEL_LINEAR_BACKWARD, /* Adds dy to the gradients of the weights that were read. */
    KERNEL_PAIRS,           /* y = the sum of the dot products of all pairs of x's vectors. */
    KERNEL_PAIRS_BACKWARD,
    KERNEL_AFFINE,          /* y = x * weights + bias, and then any ReLU. */
    KERNEL_AFFINE_BACKWARD, /* Also sets the gradients of weights and bias. Overwrites dy. */
    KERNEL_RELU,            /* y = max(y, 0), where it is not fused into the affine call. */
    KERNEL_RELU_BACKWARD,   /* Zeroes dy wherever y is 0. */
    KERNEL_MULTIPLY,        /* y = x * factor, or y += that, element by element. */
    KERNEL_DROPOUT,         /* y = x * the op's mask, or y += that. `amount` is the rate. */
    KERNEL_DOTS,            /* y = the dot product of each pair of x's vectors. */
    KERNEL_DOTS_BACKWARD,
    KERNEL_NORM,          /* y = x normalized, scaled and shifted. In training, sets the moments. */
    KERNEL_NORM_BACKWARD, /* Also sets the gradients of its four variables. Overwrites dy. */
    KERNEL_SCORE,         /* y = 1 / (1 + exp(-x)), or x in regression. Both are contiguous. */
    KERNEL_LOSS, /* As KERNEL_SCORE; also sums the cross-entropy or squared error, and sets dx. */

    /* These change the finished gradients. W is the sum of the weights of the batch's rows. */
    KERNEL_DECAY, /* Adds amount * W * the weights to their gradients. */
    /* For each entry, adds amount * its row's weight * |its value| * its id's floats. */
    KERNEL_DECAY_ROWS,
    /* Scales the rows' and the first `floats` dense gradients to a norm of at most amount * W. */
    KERNEL_CLIP,
    KERNEL_FREEZE, /* Zeroes the gradients of the embeddings that one field has read. */
};

#define NORM_EPSILON 1e-5F

struct kernel_call {
    enum kernel kernel;
    size_t op; /* The graph's op that it serves. It keys a dropout mask, and labels reports. */
    struct view x, y, dx, dy;
    struct view factor; /* Multiply. */
    bool accumulate; /* Add to dx, or to an elementwise y, which already holds a part of the sum. */

    size_t first_field, field_count; /* Embed, linear and freeze. */
    size_t first_column;             /* Of the batch's dense columns. */
    size_t dim;                      /* Pairs, dots and freeze: the columns of one vector. */
    /* Offsets in `dense`. Affine: [x.columns][y.columns] and [y.columns]. Norm: its scale and its
     * shift. Decay: `floats` weights. */
    size_t weights, bias;
    size_t floats;
    /* Norm: the running [2][columns] means and variances in `dense`, and the batch's in the scope.
     * The statistics' gradients are scaled by `amount`. */
    size_t statistics, moments;
    float amount;
    bool no_bias, relu, regression;
};
