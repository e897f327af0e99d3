/* The fast parts of parsing, each against a plain reference. */
#include "common/base/hash.h"
#include "test/unit/unit.h"
#include "trainer/data/parse/number.h"
#include "trainer/data/parse/unique.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static struct error err;

/* Check's assertions cost a system call even when they hold. */
#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            ck_abort_msg(__VA_ARGS__);                                                             \
        }                                                                                          \
    } while (0)

static void fill_random(char *text, size_t size, const char *alphabet, uint64_t seed)
{
    for (size_t i = 0; i < size; i++) {
        text[i] = alphabet[hash_draw(seed, i) % strlen(alphabet)];
    }
}

static int64_t float_bits(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

START_TEST(vector_splitting_matches_the_portable_code)
{
    static const char *const alphabets[] = {"ab,\t", ",\t", "abcdefghijklmnopqrstuvwxyz,\t \"",
                                            "a,\t \""};
    struct cells fast = {0};
    struct cells plain = {0};
    for (uint64_t seed = 0; seed < 40000; seed++) {
        char text[200 + CELLS_PADDING_BYTES];
        fill_random(text, sizeof text, alphabets[seed % 4], seed);
        size_t size = hash_mix(seed) % 200;
        char delimiter = seed & 4 ? ',' : '\t';
        enum status status = cells_split(&fast, text, size, delimiter, &err);
        REQUIRE(status == cells_split_portable(&plain, text, size, delimiter, &err), "%.*s",
                (int)size, text);
        for (size_t i = 0; status == STATUS_OK && i < plain.count; i++) {
            REQUIRE(fast.count == plain.count, "%.*s", (int)size, text);
            struct bytes a = cells_at(&fast, i);
            struct bytes b = cells_at(&plain, i);
            REQUIRE(a.size == b.size && memcmp(a.data, b.data, a.size) == 0, "%.*s", (int)size,
                    text);
        }
    }
    cells_fini(&fast);
    cells_fini(&plain);
}
END_TEST

START_TEST(numbers_match_strtof)
{
    size_t valid = 0;
    for (uint64_t seed = 0; seed < 200000; seed++) {
        char text[32] = "";
        size_t size = hash_mix(seed) % (seed % 2 ? 6 : 31);
        fill_random(text, size, "0001234567890123456789.-+e", seed);
        char *end;
        float expected = strtof(text, &end);
        float value;
        bool parsed = number_parse(text, size, &value);
        REQUIRE(parsed == (*end == '\0' && isfinite(expected)), "'%s'", text);
        REQUIRE(!parsed || value == expected || nextafterf(value, expected) == expected, "'%s'",
                text);
        valid += parsed;
    }
    ck_assert_uint_gt(valid, 50000);
}
END_TEST

START_TEST(four_cells_at_once_give_the_same_bits_as_one)
{
    static const uint32_t columns[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    struct cells cells = {0};
    for (uint64_t seed = 0; seed < 50000; seed++) {
        char text[40 + CELLS_PADDING_BYTES];
        fill_random(text, sizeof text,
                    seed % 2 ? "0123456789,," : "01234567890123456789,,,,-./:\xb0", seed);
        REQUIRE(cells_split(&cells, text, 40, ',', &err) == STATUS_OK, "%.40s", text);
        size_t count = MIN_OF(cells.count, COUNT_OF(columns));
        float values[COUNT_OF(columns)];
        size_t wrong = number_parse_cells(&cells, columns, count, values);
        for (size_t i = 0; i < count && i <= wrong; i++) {
            struct bytes cell = cells_at(&cells, i);
            float value;
            REQUIRE(number_parse(cell.data, cell.size, &value) == (i < wrong), "%.40s", text);
            REQUIRE(i == wrong || float_bits(value) == float_bits(values[i]), "%.40s", text);
        }
    }
    cells_fini(&cells);
}
END_TEST

START_TEST(log1p_is_close_to_libm_and_the_same_in_any_lane)
{
    for (uint32_t bits = 0; bits < 0x7f800000; bits += 4099) {
        float x;
        memcpy(&x, &bits, sizeof x);
        float values[9] = {x, -x, x, x, x, x, x, x, x};
        number_log1p(values, COUNT_OF(values));
        REQUIRE(llabs(float_bits(values[0]) - float_bits((float)log1p((double)x))) <= 3, "%a", x);
        REQUIRE(values[1] == -values[0] && values[8] == values[0], "%a", x);
    }
}
END_TEST

START_TEST(unique_ids_come_in_order_of_first_appearance)
{
    enum {
        ENTRIES = 64
    };
    struct unique unique;
    ck_assert(unique_init(&unique, ENTRIES));
    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint64_t entries[ENTRIES];
        size_t count = seed % (ENTRIES + 1);
        for (size_t i = 0; i < count; i++) {
            /* Some seeds make every id collide, and some use id 0. */
            entries[i] = hash_mix(hash_draw(seed, i) % (1 + seed % 300)) << (seed % 3 * 24);
        }
        uint64_t ids[1 + ENTRIES] = {7};
        uint32_t slots[ENTRIES];
        size_t id_count = unique_add_field(&unique, entries, count, slots, ids, 1);
        size_t expected = 1;
        for (size_t i = 0; i < count; i++) {
            size_t first = 0;
            while (entries[first] != entries[i]) {
                first++;
            }
            REQUIRE(slots[i] == (first == i ? expected++ : slots[first]), "seed %zu", (size_t)seed);
            REQUIRE(ids[slots[i]] == entries[i], "seed %zu", (size_t)seed);
        }
        REQUIRE(id_count == expected && ids[0] == 7, "seed %zu", (size_t)seed);
    }
    unique_fini(&unique);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, vector_splitting_matches_the_portable_code);
    tcase_add_test(tests, numbers_match_strtof);
    tcase_add_test(tests, four_cells_at_once_give_the_same_bits_as_one);
    tcase_add_test(tests, log1p_is_close_to_libm_and_the_same_in_any_lane);
    tcase_add_test(tests, unique_ids_come_in_order_of_first_appearance);
}
