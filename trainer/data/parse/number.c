#include "trainer/data/parse/number.h"

#include "common/base/memory.h"

#include <math.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    EXACT_POWER_MAX = 22, /* The largest power of ten that a double holds exactly. */
    EXPONENT_MAX = 100000000
};

static const double powers_of_ten[EXACT_POWER_MAX + 1] = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* digits * 10^exponent */
struct decimal {
    int64_t digits;
    int64_t exponent;
};

static bool digit_at(const char *at, const char *end)
{
    return at < end && *at >= '0' && *at <= '9';
}

/* Moves past a sign. True if it was a minus. */
static bool read_sign(const char **at, const char *end)
{
    bool negative = *at < end && **at == '-';
    *at += negative || (*at < end && **at == '+');
    return negative;
}

/* Digits past the 18th are far below what a float holds, and count only for their place. */
static const char *read_digits(const char *at, const char *end, bool after_point,
                               struct decimal *number)
{
    for (; digit_at(at, end); at++) {
        if (number->digits < INT64_C(100000000000000000)) {
            number->digits = number->digits * 10 + (*at - '0');
            number->exponent -= after_point;
        } else {
            number->exponent += !after_point;
        }
    }
    return at;
}

/* Reads what follows an 'e'. NULL if it has no digits. */
static const char *read_exponent(const char *at, const char *end, struct decimal *number)
{
    bool negative = read_sign(&at, end);
    if (!digit_at(at, end)) {
        return NULL;
    }
    int64_t exponent = 0;
    for (; digit_at(at, end); at++) {
        exponent = MIN_OF(exponent * 10 + (*at - '0'), EXPONENT_MAX);
    }
    number->exponent += negative ? -exponent : exponent;
    return at;
}

static double decimal_value(struct decimal number)
{
    double value = (double)number.digits;
    /* Beyond 10^100 either way, a float is infinite or zero whatever the digits. */
    int64_t left = MIN_OF(number.exponent < 0 ? -number.exponent : number.exponent, 100);
    for (; left > 0; left -= EXACT_POWER_MAX) {
        double power = powers_of_ten[MIN_OF(left, EXACT_POWER_MAX)];
        value = number.exponent < 0 ? value / power : value * power;
    }
    return value;
}

bool number_parse(const char *text, size_t size, float *out)
{
    const char *at = text;
    const char *end = text + size;
    struct decimal number = {0, 0};
    bool negative = read_sign(&at, end);
    bool has_digits = digit_at(at, end);
    at = read_digits(at, end, false, &number);
    if (at < end && *at == '.') {
        has_digits |= digit_at(at + 1, end);
        at = read_digits(at + 1, end, true, &number);
    }
    if (at < end && (*at == 'e' || *at == 'E')) {
        at = read_exponent(at + 1, end, &number);
    }
    if (at != end || (!has_digits && size > 0)) {
        return false;
    }
    float value = (float)decimal_value(number);
    *out = negative ? 0 - value : value;
    return isfinite(value);
}

#ifdef __SSE2__

/* A cell's digits as the values 0 to 9, at the end of eight bytes that start with zeros. */
static inline __m128i load_digits(struct bytes cell)
{
    __m128i digits = _mm_xor_si128(_mm_loadl_epi64(cell.data), _mm_set1_epi8('0'));
    return _mm_sll_epi64(digits, _mm_cvtsi32_si128(64 - 8 * (int)cell.size));
}

/* Merges neighbouring digits into numbers of two digits, then of four. */
static inline __m128i merge_digits(__m128i digits)
{
    __m128i pairs = _mm_srli_epi16(_mm_mullo_epi16(digits, _mm_set1_epi16(10 << 8 | 1)), 8);
    return _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
}

static inline unsigned mark_non_digits(__m128i digits)
{
    return (unsigned)_mm_movemask_epi8(_mm_adds_epu8(digits, _mm_set1_epi8(128 - 10)));
}

/* Converts four cells of up to eight digits with no branch, because their lengths cannot be
 * predicted. Returns a byte for each, which is not 0 if the cell is anything else. */
static inline uint32_t parse_four(const struct cells *cells, const uint32_t *columns, float *out)
{
    __m128i digits[4];
    uint32_t others = 0;
    for (int i = 0; i < 4; i++) {
        struct bytes cell = cells_at(cells, columns[i]);
        digits[i] = load_digits(cell);
        others |= (uint32_t)(cell.size > 8) << 8 * i;
    }
    __m128i low = _mm_unpacklo_epi64(digits[0], digits[1]);
    __m128i high = _mm_unpacklo_epi64(digits[2], digits[3]);
    __m128i halves = _mm_packs_epi32(merge_digits(low), merge_digits(high));
    _mm_storeu_ps(out, _mm_cvtepi32_ps(_mm_madd_epi16(halves, _mm_set1_epi32(1 << 16 | 10000))));
    return others | mark_non_digits(low) | mark_non_digits(high) << 16;
}

#else

static inline uint32_t parse_four(const struct cells *cells, const uint32_t *columns, float *out)
{
    (void)cells, (void)columns, (void)out;
    return UINT32_MAX;
}

#endif

size_t number_parse_cells(const struct cells *cells, const uint32_t *columns, size_t count,
                          float *out)
{
    for (size_t next = 0; next < count; next += 4) {
        /* The last four overlap those before them. */
        size_t first = count < 4 ? 0 : MIN_OF(next, count - 4);
        uint32_t others = count < 4 ? UINT32_MAX : parse_four(cells, columns + first, out + first);
        for (size_t i = first; others != 0 && i < count; i++, others >>= 8) {
            struct bytes cell = cells_at(cells, columns[i]);
            if ((others & 0xff) != 0 && !number_parse(cell.data, cell.size, &out[i])) {
                return i;
            }
        }
    }
    return count;
}

/* Uses only +, -, * and /, which round alike in vector and scalar code. libm's log1pf is several
 * times slower, and its last bit differs between versions. */
void number_log1p(float *values, size_t count)
{
    const uint32_t root_half_bits = 0x3f3504f3;
    for (size_t i = 0; i < count; i++) {
        float x = fabsf(values[i]);
        float sum = 1 + x;
        /* sum = m * 2^e, with m from sqrt(1/2) to sqrt(2). */
        uint32_t bits;
        memcpy(&bits, &sum, sizeof bits);
        uint32_t e = (bits - root_half_bits) >> 23;
        bits -= e << 23;
        float m;
        memcpy(&m, &bits, sizeof m);
        /* ln m = 2 * atanh(s), by its series. */
        float s = (m - 1) / (m + 1);
        float s2 = s * s;
        float tail = s2 * (2.0F / 3 + s2 * (2.0F / 5 + s2 * (2.0F / 7 + s2 * (2.0F / 9))));
        /* What the addition of 1 rounded away, which is all of a tiny x. */
        float lost = (x - (sum - 1)) / sum;
        float result = (float)(int32_t)e * 0.69314718F + (2 * s + (s * tail + lost));
        values[i] = copysignf(result, values[i]);
    }
}
