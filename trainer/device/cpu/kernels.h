/* kernels.h: the CPU's kernels, once for each instruction set. No state; any thread.
 *
 * A kernel touches nothing outside its matrices, needs no alignment, and sums in an order that
 * depends on shapes alone. A forward kernel gives a row the same bits whatever its neighbours.
 * AVX2 and AVX-512 give the same bits. The portable kernels differ only in that they round a
 * product before they add it. */
#pragma once

#include "common/base/cpu.h"
#include "trainer/device/cpu/product.h"
#include "trainer/device/dropout.h"
#include "trainer/job/batch.h"

#include <stdbool.h>

enum {
    LANES_MAX = 16,
    ROWS_AT_ONCE = 4, /* Their sums take turns, so that an addition need not wait for the last. */
    GEMM_SCRATCH_FLOATS = 64 * 1024, /* Half of a small L2 cache. */
    SPARSE_ROWS_MAX = 512,
    SPARSE_COLUMNS_MIN = 4 * LANES_MAX + 1
};

/* One sparse field, and the `dim` floats that it reads from each row of its table. */
struct lookup {
    struct batch_field field;
    const float *rows; /* Slot s starts at rows[s * width]. */
    float *gradients;  /* Shaped like `rows`; backward only. */
    size_t width, dim;
};

/* One field's entries, as the segments of a batch's rows. */
struct segments {
    const struct batch_field *field;
    size_t rows;
};

/* A kernel's matrices, named as in struct kernel_call. */
struct call_matrices {
    struct matrix x, y, dx, dy, factor, dfactor, saved;
};

struct attention {
    struct segments segments;
    bool is_causal; /* Each entry has a query. Otherwise each row has. */
    size_t dim;     /* Of a head. */
    float scale;    /* Of the scores. */
};

/* All arrays are [rows]. With no labels, only the scores are computed. */
struct loss {
    size_t rows;
    const float *logits, *labels;
    const float *weights; /* NULL if all are 1. */
    float *scores, *gradients;
    bool regression;
    double loss_sum; /* The result. */
};

/* Batch norm. All arrays are [columns]. */
struct norm {
    const float *mean, *variance, *scale, *shift;
    float *dscale, *dshift; /* Backward only. */
    bool relu;              /* Forward only. */
};

/* scratch: [GEMM_SCRATCH_FLOATS] */
typedef void gemm_kernel(const struct product *product, float *scratch);

struct cpu_kernels {
    gemm_kernel *gemm;
    /* Skips the zeros of a. If b is finite it gives gemm's bits. c has
     * at most SPARSE_ROWS_MAX rows, and at least SPARSE_COLUMNS_MIN columns. */
    gemm_kernel *gemm_sparse;
    void (*transpose)(struct matrix from, struct matrix to);
    /* y[rows][1] = x * weights[x.columns] + bias */
    void (*dot)(struct matrix x, const float *weights, float bias, bool relu, struct matrix y);
    /* sums[x.columns] = the sum of x's rows, each times its factor[rows][1] unless that is NULL. */
    void (*sum_rows)(struct matrix x, const struct matrix *factors, float *sums);
    /* y = factors[rows][1] * weights[y.columns], with the bits that gemm would give. */
    void (*outer)(struct matrix factors, const float *weights, struct matrix y, bool accumulate);
    /* Zeroes dy wherever the ReLU's output y is 0. */
    void (*relu_backward)(struct matrix y, struct matrix dy);
    void (*copy)(struct matrix x, struct matrix y, bool accumulate);

    /* Each touches y.columns of x. */
    void (*multiply)(struct matrix x, struct matrix factor, struct matrix y, bool accumulate);
    void (*dropout)(struct matrix x, struct dropout dropout, struct matrix y, bool accumulate);

    /* The mean of each of x's columns, and the mean of its squared deviations. */
    void (*moments)(struct matrix x, float *mean, float *variance);
    /* scratch: [x.columns] */
    void (*norm)(struct matrix x, const struct norm *norm, struct matrix y, float *scratch);
    /* For a norm whose mean and variance are x's own. */
    void (*norm_backward)(struct matrix x, const struct norm *norm, struct matrix dy,
                          struct matrix dx, bool accumulate, float *scratch);

    /* x is [rows][vectors][dim], and y is [rows][the pairs of vectors]. scratch: [x.columns] */
    void (*dots)(struct matrix x, size_t dim, struct matrix y);
    void (*dots_backward)(struct matrix x, size_t dim, struct matrix dy, struct matrix dx,
                          bool accumulate, float *scratch);

    /* x is [rows][vectors][dim], and y is [rows][1].
     * scratch: [ROWS_AT_ONCE][dim + 2 * LANES_MAX] */
    void (*pairs)(struct matrix x, size_t dim, struct matrix y);
    void (*pairs_backward)(struct matrix x, size_t dim, struct matrix dy, struct matrix dx,
                           bool accumulate, float *scratch);

    /* y is [rows][the sum of the lookups' dims]. */
    void (*embed)(const struct lookup *lookups, size_t count, struct matrix y);
    void (*embed_backward)(const struct lookup *lookups, size_t count, struct matrix dy);
    /* Each lookup's dim is y's count of columns. */
    void (*linear)(const struct lookup *lookups, size_t count, struct matrix y);
    void (*linear_backward)(const struct lookup *lookups, size_t count, struct matrix dy);

    /* These do as kernel_call.h says. A softmax is of rows if `segments.field` is NULL. */
    void (*sigmoid)(const struct call_matrices *on);
    void (*sigmoid_backward)(const struct call_matrices *on);
    void (*softmax)(const struct call_matrices *on, struct segments segments);
    void (*softmax_backward)(const struct call_matrices *on, struct segments segments);
    void (*normalize)(const struct call_matrices *on, float length, float epsilon, bool centers);
    void (*normalize_backward)(const struct call_matrices *on, float length, bool centers);
    void (*mix)(const struct call_matrices *on);
    void (*mix_backward)(const struct call_matrices *on);
    void (*row_dots)(const struct call_matrices *on);

    void (*gather)(const struct lookup *lookup, struct matrix y, bool backward);
    void (*broadcast)(const struct call_matrices *on, struct segments segments, bool accumulate);
    void (*segment_sum)(const struct call_matrices *on, struct segments segments, bool accumulate);
    void (*segment_last)(const struct call_matrices *on, struct segments segments, bool backward);
    /* Copies rows of `vectors` to y, or adds y to them. */
    void (*positions)(struct matrix vectors, struct matrix y, struct segments segments,
                      bool backward);
    void (*attend)(const struct call_matrices *on, const struct attention *attention);
    /* scratch: [the longest segment] */
    void (*attend_backward)(const struct call_matrices *on, const struct attention *attention,
                            float *scratch);

    void (*loss)(struct loss *loss);
    /* values = -log(values), for values above 0. */
    void (*minus_logarithm)(float *values, size_t count);
    /* Row i of `logits` is for the query `first + i`, whose item is that column. Other columns with
     * its value of items[logits.columns] are left out. Turns the logits into their gradients, and
     * returns the sum of the losses. NULL weights are all 1. */
    double (*softmax_loss)(struct matrix logits, size_t first, const float *items,
                           const float *weights);

    /* to = from * scale, or to += that. The two may be the same. */
    void (*scale)(const float *from, float scale, float *to, size_t count, bool accumulate);
    double (*sum_squares)(const float *values, size_t count);
    /* For each entry, adds strength * weights[its row] * |its value| * its `dim` floats to their
     * gradients. NULL weights are all 1. */
    void (*decay_rows)(const struct lookup *lookup, const float *weights, size_t rows,
                       float strength);
};

/* Products of words, each of which holds two steps of depth as bf16, the first in its low half. */
struct bf16_kernels {
    gemm_kernel *gemm, *gemm_sparse;
    /* Rounds a[rows][depth] to [rows][half the depth, rounded up] words, and returns them.
     * words: [(rows + 2 * LANES_MAX) * (depth / 2 + 2 * LANES_MAX)] */
    struct operand (*pair_up)(struct operand a, size_t rows, size_t depth, float *words);
};

/* All but the first exist on x86-64 only. */
extern const struct cpu_kernels cpu_kernels_portable, cpu_kernels_avx2, cpu_kernels_avx512;
extern const struct bf16_kernels bf16_kernels_avx512;

/* `level` must not exceed cpu_level(). */
const struct cpu_kernels *cpu_kernels_for(enum cpu_level level);
/* NULL unless cpu_has_bf16(). */
const struct bf16_kernels *bf16_kernels_find(void);
