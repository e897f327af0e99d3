/* Every build of the kernels against the portable one, and the portable products and loss
 * against plain loops. Builds that differ only in their width must give the same bits. */
#include "common/base/hash.h"
#include "test/unit/matrices.h"
#include "test/unit/unit.h"
#include "trainer/device/cpu/denormals.h"

#include <stdio.h>

/* AVX-512's width and tile sizes in plain C, so that its logic runs on every CPU. */
#define LANES 16
#define KERNELS wide_kernels
#include "trainer/device/cpu/template.h"

enum {
    BUILD_COUNT = CPU_LEVEL_COUNT + 1,
    IDS = 5
};

static const size_t widths[] = {0, 1, 2, 3, 7, 8, 10, 15, 16, 17, 31, 32, 47, 49, 64, 65, 130};
static const size_t heights[] = {1, 5, 6, 7, 67};

/* Where this CPU lacks a level, the best that it has runs once more. */
static const struct cpu_kernels *build(int index)
{
    return index == CPU_LEVEL_COUNT ? &wide_kernels
                                    : cpu_kernels_for(MIN_OF((enum cpu_level)index, cpu_level()));
}

static const struct cpu_kernels *const portable = &cpu_kernels_portable;

static float gemm_scratch[GEMM_SCRATCH_FLOATS];

static void check_gemm(const struct cpu_kernels *kernels, size_t rows, size_t columns, size_t depth,
                       enum form form)
{
    struct operands got = operands_make(rows, columns, depth, form);
    struct product want = operands_again(&got);
    kernels->gemm(&got.product, gemm_scratch);
    multiply_plainly(&want);
    compare_and_release(got.product.c, want.c);
    operands_release(&got);
}

START_TEST(products_match_plain_loops)
{
    static const size_t depths[] = {0, 1, 4, 11};
    for (enum form form = 0; form < FORM_COUNT; form++) {
        for (size_t w = 0; w < COUNT_OF(widths); w++) {
            for (size_t d = 0; d < COUNT_OF(depths); d++) {
                check_gemm(build(_i), heights[(w + d) % COUNT_OF(heights)], widths[w], depths[d],
                           form);
            }
        }
        /* On both sides of the limits of a block's depth and columns. */
        check_gemm(build(_i), 7, 470, BLOCK_DEPTH_MAX, form);
        check_gemm(build(_i), 7, 530, BLOCK_DEPTH_MAX_TRANSPOSED, form);
        check_gemm(build(_i), 13, 37, BLOCK_DEPTH_MAX + 1, form);
        check_gemm(build(_i), 2, 70, 2 * BLOCK_DEPTH_MAX + 5, form);
    }
}
END_TEST

static void check_gemm_sparse(const struct cpu_kernels *kernels, size_t rows, size_t columns,
                              size_t depth, enum form form)
{
    struct operands got = operands_make(rows, columns, depth, form);
    struct product want = operands_again(&got);
    thin_out(got.a);
    kernels->gemm_sparse(&got.product, gemm_scratch);
    kernels->gemm(&want, gemm_scratch);
    compare_bits_and_release(got.product.c, want.c);
    operands_release(&got);
}

START_TEST(skipping_zeros_changes_no_bit)
{
    static const size_t depths[] = {0, 1, 31, 33, SPARSE_DEPTH, SPARSE_DEPTH + 1, 131};
    for (enum form form = 0; form < FORM_COUNT; form++) {
        for (size_t i = 0; i < 35; i++) {
            check_gemm_sparse(build(_i), heights[i % COUNT_OF(heights)], SPARSE_COLUMNS_MIN + 7 * i,
                              depths[i % COUNT_OF(depths)], form);
        }
        check_gemm_sparse(build(_i), SPARSE_ROWS_MAX, SPARSE_COLUMNS_MIN, 9, form);
    }
}
END_TEST

static void scale_by(struct matrix matrix, float factor)
{
    for (size_t i = 0; i < matrix.rows * matrix.columns; i++) {
        row_of(matrix, i / matrix.columns)[i % matrix.columns] *= factor;
    }
}

/* Every term underflows to a zero of either sign, and the sums start from such zeros too. */
START_TEST(skipping_zeros_keeps_the_sign_of_a_zero)
{
    for (enum form form = 0; form < FORM_COUNT; form++) {
        for (size_t depth = 0; depth < 3 * SPARSE_DEPTH; depth += 35) {
            struct operands got = operands_make(7, 70, depth, form);
            got.product.relu = false;
            struct product want = operands_again(&got);
            thin_out(got.a);
            scale_by(got.a, 1e-30F);
            scale_by(got.b, 1e-30F);
            scale_by(got.bias, 0);
            scale_by(got.product.c, 0);
            scale_by(want.c, 0);
            build(_i)->gemm_sparse(&got.product, gemm_scratch);
            build(_i)->gemm(&want, gemm_scratch);
            compare_bits_and_release(got.product.c, want.c);
            operands_release(&got);
        }
    }
}
END_TEST

/* Each runs one kernel on x, with `option` choosing among its paths, and returns what it wrote. */
typedef struct matrix kernel_case(const struct cpu_kernels *kernels, struct matrix x, bool option);

static struct matrix run_dot(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix weights = make(1, x.columns, 0, 2);
    struct matrix y = make(x.rows, 1, option, 3);
    kernels->dot(x, weights.data, 0.25F, option, y);
    release(weights);
    return y;
}

static struct matrix run_sum_rows(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix factors = make(x.rows, 1, 2, 2);
    struct matrix sums = make(1, x.columns, 0, 3);
    kernels->sum_rows(x, option ? &factors : NULL, sums.data);
    release(factors);
    return sums;
}

static struct matrix run_outer(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix factors = make(x.rows, 1, 2, 2);
    struct matrix y = make(x.rows, x.columns, option, 3);
    kernels->outer(factors, x.data, y, option);
    release(factors);
    return y;
}

static struct matrix run_relu_backward(const struct cpu_kernels *kernels, struct matrix x,
                                       bool option)
{
    struct matrix dy = make(x.rows, x.columns, option, 2);
    kernels->relu_backward(x, dy);
    return dy;
}

static struct matrix run_transpose(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(x.columns, x.rows, option, 2);
    kernels->transpose(x, y);
    return y;
}

static struct matrix run_copy(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(x.rows, x.columns, x.stride - x.columns, 2);
    kernels->copy(x, y, option);
    return y;
}

/* A dim that divides the columns: the largest below them, or the smallest above 1. */
static size_t dim_of(struct matrix x, bool largest)
{
    size_t factor = 2;
    while (x.columns % factor != 0 && factor < x.columns) {
        factor++;
    }
    return x.columns < 2 ? 1 : largest ? x.columns / factor : factor;
}

static struct matrix run_pairs(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(x.rows, 1, 1, 2);
    kernels->pairs(x, dim_of(x, option), y);
    return y;
}

static struct matrix run_pairs_backward(const struct cpu_kernels *kernels, struct matrix x,
                                        bool option)
{
    size_t dim = dim_of(x, option);
    struct matrix scratch = make(ROWS_AT_ONCE, dim + LANES_MAX + LANES_MAX, 0, 2);
    struct matrix dy = make(x.rows, 1, 1, 3);
    struct matrix dx = make(x.rows, x.columns, 1, 4);
    kernels->pairs_backward(x, dim, dy, dx, option, scratch.data);
    release(scratch);
    release(dy);
    return dx;
}

static struct matrix run_multiply(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(x.rows, x.columns, 1, 2);
    kernels->multiply(x, x, y, option);
    return y;
}

static struct matrix run_dropout(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(x.rows, x.columns, 1, 2);
    kernels->dropout(x, dropout_make(1, 2, 0.5F), y, option);
    return y;
}

static struct matrix make_pairs(struct matrix x, size_t dim)
{
    size_t vectors = x.columns / dim;
    return make(x.rows, vectors * (vectors - 1) / 2, 1, 2);
}

static struct matrix run_dots(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make_pairs(x, dim_of(x, option));
    kernels->dots(x, dim_of(x, option), y);
    return y;
}

static struct matrix run_dots_backward(const struct cpu_kernels *kernels, struct matrix x,
                                       bool option)
{
    struct matrix scratch = make(1, x.columns, 0, 3);
    struct matrix dy = make_pairs(x, dim_of(x, option));
    struct matrix dx = make(x.rows, x.columns, 1, 4);
    kernels->dots_backward(x, dim_of(x, option), dy, dx, option, scratch.data);
    release(scratch);
    release(dy);
    return dx;
}

static struct matrix run_norm_either_way(const struct cpu_kernels *kernels, struct matrix x,
                                         bool option, bool backward)
{
    struct matrix parts = make(7, x.columns, 1, 2);
    struct matrix dy = make(x.rows, x.columns, 1, 3);
    struct matrix out = make(x.rows, x.columns, 1, 4);
    struct norm norm = {row_of(parts, 0),
                        row_of(parts, 1),
                        row_of(parts, 2),
                        row_of(parts, 3),
                        row_of(parts, 4),
                        row_of(parts, 5),
                        option};
    kernels->moments(x, row_of(parts, 0), row_of(parts, 1));
    if (backward) {
        kernels->norm_backward(x, &norm, dy, out, option, row_of(parts, 6));
    } else {
        kernels->norm(x, &norm, out, row_of(parts, 6));
    }
    release(parts);
    release(dy);
    return out;
}

static struct matrix run_norm(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    return run_norm_either_way(kernels, x, option, false);
}

static struct matrix run_norm_backward(const struct cpu_kernels *kernels, struct matrix x,
                                       bool option)
{
    return run_norm_either_way(kernels, x, option, true);
}

/* Stores `value` as a float, and then its last bits as a tiny number, which only a comparison of
 * bits sees. */
static void split(double value, float *parts)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    parts[0] = (float)value;
    parts[1] = (float)(bits & 0xffffff) * 0x1p-52F;
}

static struct matrix run_sum_squares(const struct cpu_kernels *kernels, struct matrix x,
                                     bool option)
{
    struct matrix y = make(1, 2, option, 2);
    split(kernels->sum_squares(x.data, x.columns), y.data);
    return y;
}

static struct matrix run_scale(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix y = make(1, x.columns, 0, 2);
    kernels->scale(x.data, 0.3F, y.data, x.columns, option);
    return y;
}

/* The result's rows are the scores, the gradients, and the sum. */
static struct matrix run_loss(const struct cpu_kernels *kernels, struct matrix x, bool regression)
{
    struct matrix in = make(2, x.columns, 1, 2);
    struct matrix out = make(3, x.columns + 4, 1, 3);
    for (size_t i = 0; i < x.columns; i++) {
        /* Weights so far apart that even a sum in doubles shows its order. */
        row_of(in, 1)[i] = ldexpf(fabsf(row_of(in, 1)[i]), -(int)(i * 7 % 40));
    }
    struct loss loss = {.rows = x.columns,
                        .logits = x.data,
                        .labels = row_of(in, 0),
                        .weights = row_of(in, 1),
                        .scores = row_of(out, 0),
                        .gradients = row_of(out, 1),
                        .regression = regression};
    kernels->loss(&loss);
    split(loss.loss_sum, row_of(out, 2));
    release(in);
    return out;
}

/* x is the product's a, or the transpose of it. */
static struct matrix run_product(gemm_kernel *kernel, struct matrix x, size_t columns, bool flip)
{
    struct operand a = {x.data, x.stride, 1};
    struct matrix b = make(flip ? x.rows : x.columns, columns, 1, 2);
    struct product product = {.a = flip ? transposed(a) : a,
                              .b = {b.data, b.stride, 1},
                              .depth = b.rows,
                              .c = make(flip ? x.columns : x.rows, columns, 1, 3)};
    kernel(&product, gemm_scratch);
    release(b);
    return product.c;
}

static struct matrix run_gemm(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    return run_product(kernels->gemm, x, x.rows + x.columns % 16, option);
}

static struct matrix run_gemm_sparse(const struct cpu_kernels *kernels, struct matrix x,
                                     bool option)
{
    return run_product(kernels->gemm_sparse, x, SPARSE_COLUMNS_MIN + x.columns % 64, option);
}

/* Two fields that share `table`: a plain one, and one with 0, 1 or 2 valued entries a row. */
static const struct lookup *lookups_of(struct matrix table)
{
    enum {
        ENTRIES = 128
    };
    static uint32_t offsets[ENTRIES + 1], slots[ENTRIES];
    static float values[ENTRIES];
    static struct lookup lookups[2];
    for (uint32_t i = 0; i < ENTRIES; i++) {
        offsets[i + 1] = offsets[i] + i % 3;
        slots[i] = hash_draw(5, i) % IDS;
        values[i] = hash_signed_unit(hash_draw(6, i));
    }
    lookups[0] =
        (struct lookup){{.slots = slots}, table.data, table.data, table.stride, table.columns};
    lookups[1] = lookups[0];
    lookups[1].field = (struct batch_field){offsets, slots, values};
    return lookups;
}

static struct matrix run_embed(const struct cpu_kernels *kernels, struct matrix x, bool backward)
{
    struct matrix table = make(IDS, x.columns, 1, 2);
    struct matrix y = make(x.rows, 2 * x.columns, 1, 3);
    (backward ? kernels->embed_backward : kernels->embed)(lookups_of(table), 2, y);
    release(backward ? y : table);
    return backward ? table : y;
}

static struct matrix run_linear(const struct cpu_kernels *kernels, struct matrix x, bool backward)
{
    struct matrix table = make(IDS, 1, x.columns, 2);
    struct matrix y = make(x.rows, 1, x.stride - x.columns, 3);
    (backward ? kernels->linear_backward : kernels->linear)(lookups_of(table), 2, y);
    release(backward ? y : table);
    return backward ? table : y;
}

static struct matrix run_decay_rows(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    struct matrix table = make(IDS, x.columns, 1, 2);
    struct matrix gradients = make(IDS, x.columns, 1, 3);
    struct matrix weights = make(1, x.rows, 0, 4);
    struct lookup lookup = lookups_of(table)[option];
    lookup.gradients = gradients.data;
    kernels->decay_rows(&lookup, option ? weights.data : NULL, x.rows, 0.3F);
    release(table);
    release(weights);
    return gradients;
}

/* x and a second input of `factor_columns` give y, of `columns`. */
static struct call_matrices matrices_around(struct matrix x, size_t factor_columns, size_t columns,
                                            size_t saved_columns)
{
    return (struct call_matrices){.x = x,
                                  .y = make(x.rows, columns, 1, 2),
                                  .dx = make(x.rows, x.columns, 2, 3),
                                  .dy = make(x.rows, columns, 0, 4),
                                  .factor = make(x.rows, factor_columns, 1, 5),
                                  .dfactor = make(x.rows, factor_columns, 0, 6),
                                  .saved = make(x.rows, saved_columns, 0, 7)};
}

/* y, dx and dfactor side by side. Releases all but x. */
static struct matrix gather_results(const struct call_matrices *on)
{
    struct matrix all =
        make(on->x.rows, on->y.columns + on->dx.columns + on->dfactor.columns, 0, 1);
    struct matrix part = all;
    const struct matrix results[] = {on->y, on->dx, on->dfactor};
    for (size_t i = 0; i < COUNT_OF(results); part.data += results[i++].columns) {
        part.columns = results[i].columns;
        portable->copy(results[i], part, false);
        release(results[i]);
    }
    release(on->dy);
    release(on->factor);
    release(on->saved);
    return all;
}

static struct matrix run_activation(const struct cpu_kernels *kernels, struct matrix x,
                                    bool softmax)
{
    struct call_matrices on = matrices_around(x, 0, x.columns, 0);
    if (softmax) {
        kernels->softmax(&on, (struct segments){.rows = x.rows});
        kernels->softmax_backward(&on, (struct segments){.rows = x.rows});
    } else {
        kernels->sigmoid(&on);
        kernels->sigmoid_backward(&on);
    }
    return gather_results(&on);
}

static struct matrix run_normalize(const struct cpu_kernels *kernels, struct matrix x, bool centers)
{
    struct call_matrices on = matrices_around(x, 0, x.columns, 1);
    if (x.columns > 0) {
        kernels->normalize(&on, 2, 0.1F, centers);
        kernels->normalize_backward(&on, 2, centers);
    }
    return gather_results(&on);
}

static struct matrix run_mix(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    size_t dim = dim_of(x, option);
    struct call_matrices on = matrices_around(x, x.columns / dim, dim, 0);
    kernels->mix(&on);
    kernels->mix_backward(&on);
    return gather_results(&on);
}

/* The rows of x are the entries of three segments, of which the second is empty. */
static struct matrix run_attend(const struct cpu_kernels *kernels, struct matrix x, bool option)
{
    size_t dim = dim_of(x, option);
    struct call_matrices on =
        matrices_around(x, 2 * x.columns, x.columns, x.columns / dim * x.rows);
    const uint32_t offsets[] = {0, (uint32_t)x.rows / 2, (uint32_t)x.rows / 2, (uint32_t)x.rows};
    struct attention attention = {{&(struct batch_field){.offsets = offsets}, 3}, true, dim, 0.3F};
    if (x.columns > 0 && x.columns / dim < 8) {
        kernels->attend(&on, &attention);
        kernels->attend_backward(&on, &attention, gemm_scratch);
    }
    return gather_results(&on);
}

static struct matrix run_softmax_loss(const struct cpu_kernels *kernels, struct matrix x,
                                      bool has_weights)
{
    struct matrix out = make(x.rows + 1, x.columns + 2, 1, 2);
    struct matrix logits = {out.data, MIN_OF(x.rows, x.columns), x.columns, out.stride};
    portable->copy((struct matrix){x.data, logits.rows, x.columns, x.stride}, logits, false);
    float *items = gemm_scratch;
    for (size_t i = 0; i < x.columns; i++) {
        items[i] = (float)(i % 11);
    }
    split(kernels->softmax_loss(logits, 0, items, has_weights ? x.data : NULL),
          row_of(out, x.rows));
    row_of(out, x.rows)[1] = 0; /* The sum's low half is too fine to compare. */
    return out;
}

static kernel_case *const kernel_cases[] = {
    run_activation,    run_normalize,      run_mix,           run_attend,
    run_softmax_loss,  run_multiply,       run_dropout,       run_dots,
    run_dots_backward, run_norm,           run_norm_backward, run_sum_squares,
    run_dot,           run_sum_rows,       run_relu_backward, run_copy,
    run_pairs,         run_pairs_backward, run_embed,         run_linear,
    run_transpose,     run_scale,          run_loss,          run_gemm,
    run_gemm_sparse,   run_decay_rows,     run_outer};

START_TEST(each_kernel_matches_the_portable_one)
{
    const struct cpu_kernels *kernels = build(_i % BUILD_COUNT);
    kernel_case *run = kernel_cases[_i / BUILD_COUNT];
    for (size_t w = 0; w < COUNT_OF(widths); w++) {
        for (size_t h = 0; h < COUNT_OF(heights); h++) {
            struct matrix x = make(heights[h], widths[w], (w + h) % 2, 1);
            compare_and_release(run(kernels, x, false), run(portable, x, false));
            compare_and_release(run(kernels, x, true), run(portable, x, true));
            release(x);
        }
    }
}
END_TEST

/* On plain numbers, and on many zeros among numbers whose products underflow. */
static void compare_widths(const struct cpu_kernels *narrow, const struct cpu_kernels *wide,
                           kernel_case *run)
{
    static const float factors[] = {1, 1e-20F, 3e-38F};
    for (size_t i = 0; i < COUNT_OF(factors) * COUNT_OF(widths); i++) {
        for (size_t h = 0; h < COUNT_OF(heights); h++) {
            struct matrix x = make(heights[h], widths[i % COUNT_OF(widths)], (i + h) % 2, i);
            if (i >= COUNT_OF(widths)) {
                thin_out(x);
                scale_by(x, factors[i / COUNT_OF(widths)]);
            }
            uint64_t mode = denormals_flush();
            compare_bits_and_release(run(narrow, x, false), run(wide, x, false));
            compare_bits_and_release(run(narrow, x, true), run(wide, x, true));
            denormals_restore(mode);
            release(x);
        }
    }
}

START_TEST(four_lanes_and_sixteen_give_the_same_bits)
{
    compare_widths(portable, &wide_kernels, kernel_cases[_i]);
}
END_TEST

START_TEST(avx2_and_avx512_give_the_same_bits)
{
    compare_widths(cpu_kernels_for(CPU_AVX2), cpu_kernels_for(CPU_AVX512), kernel_cases[_i]);
}
END_TEST

START_TEST(the_loss_matches_libm_from_tiny_to_huge_logits)
{
    for (size_t w = 1; w < COUNT_OF(widths); w++) {
        size_t rows = widths[w];
        struct matrix in = make(3, rows, 1, w); /* Logits, labels and weights. */
        struct matrix out = make(2, rows, 1, 2);
        float *logits = row_of(in, 0), *labels = row_of(in, 1), *weights = row_of(in, 2);
        for (size_t row = 0; row < rows; row++) {
            logits[row] = ldexpf(logits[row], (int)(row % 12) - 3);
            labels[row] = labels[row] > 0 ? 1 : 0;
            weights[row] = w % 2 == 0 ? 1 : weights[row] + 1;
        }
        struct loss loss = {.rows = rows,
                            .logits = logits,
                            .labels = labels,
                            .weights = w % 2 == 0 ? NULL : weights,
                            .scores = row_of(out, 0),
                            .gradients = row_of(out, 1)};
        build(_i)->loss(&loss);
        double loss_sum = 0;
        for (size_t row = 0; row < rows; row++) {
            double logit = logits[row];
            double score = 1 / (1 + exp(-logit));
            ck_assert_double_eq_tol(loss.scores[row], score, 4e-7 * score + 1e-37);
            ck_assert_double_eq_tol(loss.gradients[row], weights[row] * (score - labels[row]),
                                    1e-6);
            loss_sum += weights[row] * log1p(exp(labels[row] == 1 ? -logit : logit));
        }
        ck_assert_double_eq_tol(loss.loss_sum, loss_sum, 1e-6 * loss_sum);
        release(in);
        release(out);
    }
}
END_TEST

START_TEST(only_a_finite_logit_has_a_finite_loss)
{
    static const float logits[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F};
    for (size_t i = 0; i < 2 * COUNT_OF(logits); i++) {
        float label = (float)(i % 2);
        float logit = logits[i / 2];
        float score, gradient;
        struct loss loss = {1, &logit, &label, NULL, &score, &gradient, false, 0};
        build(_i)->loss(&loss);
        ck_assert_int_eq(!isfinite(loss.loss_sum), !isfinite(logit));
        ck_assert(isnan(logit) ? isnan(score) : score == (logit > 0 ? 1 : 0));
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, products_match_plain_loops, 0, BUILD_COUNT);
    tcase_add_loop_test(tests, skipping_zeros_changes_no_bit, 0, BUILD_COUNT);
    tcase_add_loop_test(tests, each_kernel_matches_the_portable_one, 0,
                        BUILD_COUNT * COUNT_OF(kernel_cases));
    tcase_add_loop_test(tests, skipping_zeros_keeps_the_sign_of_a_zero, 0, BUILD_COUNT);
    tcase_add_loop_test(tests, four_lanes_and_sixteen_give_the_same_bits, 0,
                        COUNT_OF(kernel_cases));
    if (cpu_level() == CPU_AVX512) {
        tcase_add_loop_test(tests, avx2_and_avx512_give_the_same_bits, 0, COUNT_OF(kernel_cases));
    } else {
        puts("Not comparing AVX2 with AVX-512: this CPU lacks AVX-512.");
    }
    tcase_add_loop_test(tests, the_loss_matches_libm_from_tiny_to_huge_logits, 0, BUILD_COUNT);
    tcase_add_loop_test(tests, only_a_finite_logit_has_a_finite_loss, 0, BUILD_COUNT);
}
