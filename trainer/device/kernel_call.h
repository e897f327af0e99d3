/* kernel_call.h: the kernels that every device has, and one call of a kernel. A call holds offsets
 * and no addresses, so one list of calls serves every place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A row-major matrix [rows][columns] in a place's scope. Counted in floats. */
struct view {
    size_t offset;
    size_t columns; /* May be 0. */
    size_t stride;  /* From one row to the next. */
    size_t rows;    /* Set for each step. A field may have no entries. */
    /* If it has a row for each entry of a field: the field's number plus 1, and the floats for each
     * entry that lie before it in the field's region. Each step adds those to `offset`. */
    size_t entries_of, region;
};

/* A forward kernel computes y from x. Its backward kernel computes dx from dy, which are the
 * loss's gradients for x and y. dx may have fewer columns than x: nobody needs the others. */
/* clang-format off */
#define KERNELS_LIST(X)                                                                            \
    X(NONE)                                                                                        \
    X(READ_DENSE) /* y = a run of the batch's dense columns. */                                    \
    X(ZERO) /* y = 0. */                                                                           \
    X(COPY) /* y = x, or y += x. */                                                                \
    X(EMBED) /* y = each field's pooled embedding, side by side. */                                \
    X(EMBED_BACKWARD) /* Adds dy to the gradients of the embeddings that were read. */             \
    X(LINEAR) /* y = the sum of the fields' linear weights. */                                     \
    X(LINEAR_BACKWARD) /* Adds dy to the gradients of the weights that were read. */               \
    X(PAIRS) /* y = the sum of the dot products of all pairs of x's vectors. */                    \
    X(PAIRS_BACKWARD)                                                                              \
    X(AFFINE) /* y = x * weights + bias, and then any ReLU. */                                     \
    X(AFFINE_BACKWARD) /* Also sets the gradients of weights and bias. Overwrites dy. */           \
    X(RELU) /* y = max(y, 0), where it is not fused into the affine call. */                       \
    X(RELU_BACKWARD) /* Zeroes dy wherever y is 0. */                                              \
    X(MULTIPLY) /* y = x * factor, or y += that, element by element. */                            \
    X(DROPOUT) /* y = x * the op's mask, or y += that. `amount` is the rate. */                    \
    X(DOTS) /* y = the dot product of each pair of x's vectors. */                                 \
    X(DOTS_BACKWARD)                                                                               \
    X(NORM) /* y = x normalized, scaled and shifted. In training, sets the moments. */             \
    X(NORM_BACKWARD) /* Also sets the gradients of its four variables. Overwrites dy. */           \
    /* The backward kernels of these always add to dx and dfactor. */                              \
    X(SIGMOID)                                                                                     \
    X(SIGMOID_BACKWARD)                                                                            \
    X(SOFTMAX) /* Of each row; or, with a field, of each segment of one column. */                 \
    X(SOFTMAX_BACKWARD)                                                                            \
    X(NORMALIZE) /* y = amount * u / sqrt(u . u + epsilon), for u = x, less any mean. */           \
    X(NORMALIZE_BACKWARD) /* `saved` has the inverse of that root. */                              \
    X(MIX) /* y = the sum of x's vectors, each times its column of factor. */                      \
    X(MIX_BACKWARD)                                                                                \
    /* These work on one field's entries. Those of one row are a segment. */                       \
    X(GATHER) /* y = each entry's embedding. */                                                    \
    X(GATHER_BACKWARD)                                                                             \
    X(BROADCAST) /* Each entry's y = its segment's x, or y += that. */                             \
    X(SEGMENT_SUM) /* y = the sum of the segment's x, or y += that. */                             \
    X(SEGMENT_LAST) /* y = the segment's last x, or 0. */                                          \
    X(SEGMENT_LAST_BACKWARD) /* Adds x to the y of the segment's last entry. */                    \
    X(POSITIONS) /* y = the row of weights[dim][y.columns] for the entries that follow. */         \
    X(POSITIONS_BACKWARD) /* Sets the gradient of the weights. */                                  \
    X(ATTEND) /* x has queries, and factor keys and values. Scores are times `amount`. */          \
    X(ATTEND_BACKWARD) /* `saved` has each query's weights, [heads][the longest segment]. */       \
    /* These fill the step's results. A score's x and y are contiguous. */                         \
    X(SCORE) /* y = 1 / (1 + exp(-x)), or x in regression. */                                      \
    X(LOSS) /* Also sums `amount` times the cross-entropy or squared error; sets dx. */            \
    X(MATCH) /* y = the dot product of x and factor. */                                            \
    X(MATCH_LOSS) /* Sums the in-batch softmax's loss. `amount` is added to each count. */         \
    X(OUTPUT) /* The results are y. */                                                             \
    /* These change the finished gradients. W is the sum of the weights of the batch's rows. */    \
    X(DECAY) /* Adds amount * W * the weights to their gradients. */                               \
    X(DECAY_ROWS) /* Adds amount * each entry's row's weight * |its value| * its floats. */        \
    X(CLIP) /* Limits the norm of the rows' and `floats` dense ones to amount * W. */              \
    X(FREEZE) /* Zeroes the gradients of the embeddings that one field has read. */                \
    X(COUNT) /* Each entry of the field adds -W / rows to its id's gradient. */
/* clang-format on */

#define KERNEL_CONSTANT(name) KERNEL_##name,
enum kernel {
    KERNELS_LIST(KERNEL_CONSTANT)
};

enum {
    /* The in-batch softmax takes so many queries at a time. Its `saved` has their logits, and two
     * more floats for each row. */
    MATCH_BAND_ROWS = 256
};

#define NORM_EPSILON 1e-5F

struct kernel_call {
    enum kernel kernel;
    size_t op; /* The graph's op that it serves. It keys a dropout mask, and labels reports. */
    struct view x, y, dx, dy;
    struct view factor, dfactor; /* A second input, and its gradient. */
    struct view saved;           /* What a forward kernel keeps for its backward kernel. */
    bool accumulate; /* Add to dx, or to an elementwise y, which already holds a part of the sum. */

    size_t first_field, field_count; /* Those that it reads, or whose entries it groups. */
    size_t first_column;             /* Of the batch's dense columns. */
    size_t dim;                      /* The columns of one vector, or of one attention head. */
    size_t head; /* Of a score or a loss: its label, and its column of the results. */
    /* Offsets in `dense`. Affine: [x.columns][y.columns] and [y.columns]. Norm: its scale and its
     * shift. Decay: `floats` weights. */
    size_t weights, bias;
    size_t floats;
    /* Norm: the running [2][columns] means and variances in `dense`, and the batch's in the scope.
     * The statistics' gradients are scaled by `amount`. */
    size_t statistics, moments;
    float amount, epsilon;
    bool no_bias, relu, regression, centers;
};
