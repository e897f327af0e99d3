/* template.h: the kernels, written once for any width of vector. A source file defines LANES, and
 * KERNELS as the name of the table that it wants, and then includes this once. */
#include "common/base/memory.h"
#include "trainer/device/cpu/kernels.h"
#include "trainer/device/cpu/vector.h"
#include "trainer/device/kernel_call.h"

#include <math.h>

_Static_assert(LANES <= LANES_MAX, "scratch space is sized by LANES_MAX");

enum {
    /* A kernel that walks down columns takes so many rows at a time, which then stay cached. */
    BAND_ROWS = 64
};

/* Moves the next `lanes` floats, as one register of exactly that size. */
#define MOVE_PIECE(lanes)                                                                          \
    do {                                                                                           \
        float __attribute__((vector_size((lanes) * sizeof(float)))) value, before;                 \
        memcpy(&value, from, sizeof value);                                                        \
        value *= scale;                                                                            \
        if (accumulate) {                                                                          \
            memcpy(&before, to, sizeof before);                                                    \
            value += before;                                                                       \
        }                                                                                          \
        memcpy(to, &value, sizeof value);                                                          \
        from += (lanes);                                                                           \
        to += (lanes);                                                                             \
    } while (0)

/* to = from * scale, or to += from * scale. The end goes in ever smaller pieces and not under a
 * mask, since a load stalls behind a masked store nearby, and gradients' rows lie side by side. */
INLINE void move_floats(float *to, const float *from, size_t count, float scale, bool accumulate)
{
    for (size_t i = count / LANES; i > 0; i--) {
        MOVE_PIECE(LANES);
    }
    if (LANES > 8 && (count & 8) != 0) {
        MOVE_PIECE(8);
    }
    if (LANES > 4 && (count & 4) != 0) {
        MOVE_PIECE(4);
    }
    if ((count & 2) != 0) {
        MOVE_PIECE(2);
    }
    if ((count & 1) != 0) {
        *to = accumulate ? *to + *from * scale : *from * scale;
    }
}

#define ADD_TERMS vec_fma
#include "trainer/device/cpu/template_gemm.h"
#include "trainer/device/cpu/template_layer.h"
#include "trainer/device/cpu/template_lookup.h"
#include "trainer/device/cpu/template_loss.h"
#include "trainer/device/cpu/template_pairs.h"
#include "trainer/device/cpu/template_regularize.h"
#include "trainer/device/cpu/template_rowwise.h"
#include "trainer/device/cpu/template_segments.h"
#include "trainer/device/cpu/template_sparse.h"

const struct cpu_kernels KERNELS = {
    .gemm = gemm,
    .gemm_sparse = gemm_sparse,
    .transpose = transpose,
    .dot = dot,
    .sum_rows = sum_rows,
    .outer = outer,
    .relu_backward = relu_backward,
    .copy = copy,
    .multiply = multiply,
    .dropout = drop_out,
    .moments = moments,
    .norm = normalize,
    .norm_backward = normalize_backward,
    .dots = dots,
    .dots_backward = dots_backward,
    .pairs = pairs,
    .pairs_backward = pairs_backward,
    .embed = embed,
    .embed_backward = embed_backward,
    .linear = linear,
    .linear_backward = linear_backward,
    .sigmoid = sigmoid,
    .sigmoid_backward = sigmoid_backward,
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .normalize = normalize_rows,
    .normalize_backward = normalize_rows_backward,
    .mix = mix,
    .mix_backward = mix_backward,
    .row_dots = row_dots,
    .gather = gather,
    .broadcast = broadcast,
    .segment_sum = segment_sum,
    .segment_last = segment_last,
    .positions = positions,
    .attend = attend,
    .attend_backward = attend_backward,
    .loss = score_and_loss,
    .minus_logarithm = minus_logarithm,
    .softmax_loss = softmax_loss,
    .scale = scale_floats,
    .sum_squares = sum_squares,
    .decay_rows = decay_rows,
};
