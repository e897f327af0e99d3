#include "common/table/table.h"
#include "common/table/table_private.h"
#include "common/table/writes.h"
#include "test/unit/unit.h"

#include <float.h>
#include <math.h>

/* The formats by their definition. `bits` has no sign. */
static double value_of(enum precision precision, unsigned bits)
{
    int digits = precision == PRECISION_FP16 ? 10 : 7;
    int bias = precision == PRECISION_FP16 ? 15 : 127;
    int exponent = (int)(bits >> digits);
    double fraction = ldexp(bits & ((1U << digits) - 1), -digits);
    return exponent == 0 ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, exponent - bias);
}

static unsigned largest(enum precision precision)
{
    return precision == PRECISION_FP16 ? 0x7bff : 0x7f7f;
}

START_TEST(every_value_widens_exactly_and_narrows_to_itself)
{
    for (unsigned bits = 0; bits <= largest(_i); bits++) {
        uint16_t narrow[] = {bits, bits | 0x8000};
        uint16_t back[2];
        float wide[2];
        precision_widen(_i, narrow, 2, wide);
        precision_narrow(_i, wide, 2, bits, back);
        ASSERT(wide[0] == value_of(_i, bits) && wide[1] == -wide[0]);
        ASSERT(memcmp(back, narrow, sizeof back) == 0);
    }
}
END_TEST

START_TEST(rounding_goes_to_a_neighbour_and_keeps_the_mean)
{
    enum {
        COUNT = 10000
    };
    static float values[COUNT];
    static uint16_t narrow[COUNT];
    const unsigned below[] = {0, 1, 0x7f, 0x3ff, 0x400, 0x3c00, 0x3fff, largest(_i) - 1};
    for (size_t at = 0; at < COUNT_OF(below); at++) {
        for (size_t i = 0; i < COUNT; i++) {
            values[i] =
                (float)(0.75 * value_of(_i, below[at]) + 0.25 * value_of(_i, below[at] + 1));
        }
        precision_narrow(_i, values, COUNT, at, narrow);
        int ups = 0;
        for (size_t i = 0; i < COUNT; i++) {
            ASSERT(narrow[i] == below[at] || narrow[i] == below[at] + 1);
            ups += narrow[i] != below[at];
        }
        ck_assert_double_eq_tol((double)ups / COUNT, 0.25, 0.02);
    }
}
END_TEST

START_TEST(what_is_too_large_becomes_the_largest)
{
    uint16_t narrow[4];
    for (uint64_t key = 0; key < 50; key++) {
        float above = nextafterf((float)value_of(_i, largest(_i)), INFINITY);
        precision_narrow(_i, (float[]){above, FLT_MAX, -FLT_MAX, INFINITY}, 4, key, narrow);
        ck_assert(narrow[0] == largest(_i) && narrow[1] == largest(_i) && narrow[3] == largest(_i));
        ck_assert_uint_eq(narrow[2], largest(_i) | 0x8000);
    }
}
END_TEST

START_TEST(tiny_updates_add_up_and_the_state_keeps_all_its_bits)
{
    enum {
        DIM = 101,
        STEPS = 2500
    };
    struct error err;
    struct table_spec spec = {
        .name = "t",
        .dim = DIM,
        .precision = _i,
        .optimizer = {OPTIMIZER_ROWWISE_ADAGRAD, .lr = 1e-3, .epsilon = 1e-20}};
    struct table *table = table_create(&spec);
    ck_assert_uint_eq(table->store.row_bytes, sizeof(struct row) + 2 * (DIM + 1) + sizeof(float));
    float values[DIM + 1];
    struct rows rows = {(uint64_t[]){7}, values, 1};
    double expected = 1;
    for (uint64_t step = 0; step <= STEPS; step++) {
        for (size_t i = 0; i < DIM; i++) {
            values[i] = step == 0 ? 1 : -0x1p-20F;
        }
        struct table_update update = {
            .kind = step == 0 ? WRITE_FIRST : WRITE_GRADIENT, .scale = 1, .step = step};
        ASSERT(table_write(table, &update, &rows, &err) == STATUS_OK);
        expected += step == 0 ? 0 : 1e-3 / sqrt((double)step);
    }
    table_read(table, READ_WHOLE, &rows);
    double sum = 0;
    for (size_t i = 0; i < DIM; i++) {
        sum += values[i];
    }
    ck_assert_double_eq_tol(sum / DIM, expected, 0.01);
    ck_assert(values[DIM] == STEPS * 0x1p-40F);
    table_destroy(table);
}
END_TEST

void unit_register(TCase *tests)
{
    const TTest *all[] = {every_value_widens_exactly_and_narrows_to_itself,
                          rounding_goes_to_a_neighbour_and_keeps_the_mean,
                          what_is_too_large_becomes_the_largest,
                          tiny_updates_add_up_and_the_state_keeps_all_its_bits};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        tcase_add_loop_test(tests, all[i], PRECISION_FP16, PRECISION_COUNT);
    }
}
