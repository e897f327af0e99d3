/* Products of any size, whichever kernel is chosen for them, in float32 and in bf16. */
#include "test/unit/matrices.h"
#include "test/unit/unit.h"
#include "trainer/device/cpu/multiply.h"

#include <math.h>

/* The bf16 kernels in plain C, so that their logic runs on every CPU. */
#define LANES 4
#define BF16_KERNELS plain_bf16_kernels
#include "trainer/device/cpu/template_bf16.h"

static _Alignas(CACHE_LINE_BYTES) float multiply_scratch[MULTIPLY_SCRATCH_FLOATS];

/* Rows, columns and depth: narrow and wide, odd and even, and each side over a part's limit. */
static const size_t shapes[][3] = {
    {1, 1, 1},     {5, 3, 0},    {7, 17, 2},   {6, 33, 31},  {3, 65, 33},
    {70, 81, 131}, {530, 66, 9}, {9, 530, 17}, {67, 5, 600}, {2, 70, 2 * PART_SIDE_MAX + 3}};

/* Neither operand has zeros, a has, or b has. */
enum {
    CASE_COUNT = 3 * FORM_COUNT
};

static struct operands make_case(const size_t *shape, int number)
{
    struct operands operands = operands_make(shape[0], shape[1], shape[2], number % FORM_COUNT);
    if (number / FORM_COUNT > 0) {
        thin_out(number / FORM_COUNT == 1 ? operands.a : operands.b);
    }
    return operands;
}

START_TEST(the_choice_of_kernel_changes_no_bit)
{
    const struct cpu_kernels *kernels = cpu_kernels_for(cpu_level());
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct operands got = make_case(shapes[i], _i);
        struct product want = operands_again(&got);
        multiply_matrices(kernels, NULL, &got.product, multiply_scratch);
        kernels->gemm(&want, multiply_scratch);
        compare_bits_and_release(got.product.c, want.c);
        operands_release(&got);
    }
}
END_TEST

/* Keeps 8 significant bits, with ties to even. */
static void round_by_libm(struct matrix matrix)
{
    for (size_t i = 0; i < matrix.rows * matrix.columns; i++) {
        float *value = row_of(matrix, i / matrix.columns) + i % matrix.columns;
        int exponent;
        float fraction = frexpf(*value, &exponent);
        *value = ldexpf(nearbyintf(fraction * 256), exponent - 8);
    }
}

START_TEST(bf16_is_the_product_of_the_rounded_operands)
{
    const struct bf16_kernels *builds[] = {&plain_bf16_kernels, bf16_kernels_find()};
    for (size_t build = 0; build < 2 && builds[build] != NULL; build++) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            struct operands got = make_case(shapes[i], _i);
            struct product want = operands_again(&got);
            multiply_matrices(cpu_kernels_for(cpu_level()), builds[build], &got.product,
                              multiply_scratch);
            round_by_libm(got.a);
            round_by_libm(got.b);
            multiply_plainly(&want);
            compare_and_release(got.product.c, want.c);
            operands_release(&got);
        }
    }
}
END_TEST

/* Each side in turn is one too short, and then none is. */
START_TEST(a_product_with_a_short_side_is_not_rounded)
{
    struct product product = {.c.rows = BF16_SIDE_MIN - (_i == 0),
                              .c.columns = BF16_SIDE_MIN - (_i == 1),
                              .depth = BF16_SIDE_MIN - (_i == 2)};
    ck_assert_ptr_eq(bf16_if_quicker(&plain_bf16_kernels, &product),
                     _i < 3 ? NULL : &plain_bf16_kernels);
}
END_TEST

static int dense_calls, sparse_calls;

static void count_dense(const struct product *product, float *scratch)
{
    dense_calls++;
    cpu_kernels_portable.gemm(product, scratch);
}

static void count_sparse(const struct product *product, float *scratch)
{
    sparse_calls++;
    cpu_kernels_portable.gemm_sparse(product, scratch);
}

START_TEST(zeros_of_activations_and_gradients_are_skipped)
{
    struct cpu_kernels counting = cpu_kernels_portable;
    counting.gemm = count_dense;
    counting.gemm_sparse = count_sparse;
    dense_calls = sparse_calls = 0;
    struct operands operands = make_case((size_t[]){70, 81, 256}, _i);
    multiply_matrices(&counting, NULL, &operands.product, multiply_scratch);
    /* In the other forms, b is the weights. */
    bool skips = _i / FORM_COUNT == 1 || _i == 2 * FORM_COUNT + FORM_WEIGHTS_GRADIENT;
    ck_assert_int_eq(sparse_calls, skips);
    ck_assert_int_eq(dense_calls, !skips);
    release(operands.product.c);
    operands_release(&operands);
}
END_TEST

START_TEST(a_nan_among_zeros_is_not_skipped)
{
    const struct bf16_kernels *builds[] = {NULL, &plain_bf16_kernels, bf16_kernels_find()};
    for (size_t build = 0; build < COUNT_OF(builds); build++) {
        struct operands operands = make_case((size_t[]){7, 70, 7}, FORM_COUNT + _i);
        row_of(operands.a, 1)[1] = NAN;
        multiply_matrices(cpu_kernels_for(cpu_level()), builds[build], &operands.product,
                          multiply_scratch);
        for (size_t row = 0; row < 7; row++) {
            ck_assert_int_eq(isnan(row_of(operands.product.c, row)[69]) != 0, row == 1);
        }
        release(operands.product.c);
        operands_release(&operands);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, the_choice_of_kernel_changes_no_bit, 0, CASE_COUNT);
    tcase_add_loop_test(tests, bf16_is_the_product_of_the_rounded_operands, 0, CASE_COUNT);
    tcase_add_loop_test(tests, a_product_with_a_short_side_is_not_rounded, 0, 4);
    tcase_add_loop_test(tests, zeros_of_activations_and_gradients_are_skipped, 0, CASE_COUNT);
    tcase_add_loop_test(tests, a_nan_among_zeros_is_not_skipped, 0, FORM_COUNT);
}
