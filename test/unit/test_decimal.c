/* The numbers of a text export, read back by the C library. */
#include "common/base/decimal.h"
#include "test/unit/unit.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

static bool reads_back(float value)
{
    char text[DECIMAL_BYTES_MAX + 1];
    *decimal_of_float(text, value) = '\0';
    float direct = strtof(text, NULL);
    float narrowed = (float)strtod(text, NULL);
    return direct == value && narrowed == value && !signbit(direct) == !signbit(value);
}

START_TEST(floats_of_every_size_read_back_exactly)
{
    static const float edges[] = {0, FLT_TRUE_MIN, FLT_MIN, 7.038531e-26F, 1e-20F, 0.1F, FLT_MAX};
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++) {
        ck_assert(reads_back(edges[i]) && reads_back(-edges[i]));
    }
    for (uint64_t wide = 0; wide <= UINT32_MAX; wide += 20011) {
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)wide}, sizeof value);
        if (isfinite(value) && !reads_back(value)) {
            ck_abort_msg("%a came back changed", (double)value);
        }
    }
}
END_TEST

START_TEST(the_largest_id_fits)
{
    char text[DECIMAL_BYTES_MAX + 1];
    *decimal_of_integer(text, UINT64_MAX) = '\0';
    ck_assert_str_eq(text, "18446744073709551615");
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, floats_of_every_size_read_back_exactly);
    tcase_add_test(tests, the_largest_id_fits);
}
