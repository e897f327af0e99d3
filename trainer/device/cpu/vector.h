/* vector.h: a vector of LANES floats, which the includer defines as 4, 8 or 16. The float32
 * kernels' only intrinsics are here, each beside plain C that means the same, so any width runs on
 * any CPU. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if LANES == 16 && defined(__AVX512F__)
#define VECTOR_AVX512
#include <immintrin.h>
#elif LANES == 8 && defined(__AVX2__) && defined(__FMA__)
#define VECTOR_AVX2
#include <immintrin.h>
#endif

/* For helpers whose callers pass constants: inlined, their loops unroll into registers. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __OPTIMIZE__
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL /* GCC would warn that it cannot. */
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef float quad __attribute__((vector_size(4 * sizeof(float))));

INLINE vec vec_splat(float value)
{
    return value - (vec){0};
}

/* Copies bits, so the word need not be a number. */
INLINE vec vec_load_splat(const float *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vec)(word + (vec_bits){0});
}

INLINE vec vec_load(const float *from)
{
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vec_store(float *to, vec value)
{
    memcpy(to, &value, sizeof value);
}

/* Reads `count` floats, at most LANES, and zeroes the other lanes. */
INLINE vec vec_load_part(const float *from, size_t count)
{
    if (count == LANES) {
        return vec_load(from);
    }
#if defined(VECTOR_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(VECTOR_AVX2)
    __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
#else
    vec value = {0};
    UNROLL
    for (size_t lane = 0; lane < LANES - 1; lane++) {
        value[lane] = lane < count ? from[lane] : 0;
    }
    return value;
#endif
}

/* Writes the first `count` lanes, at most LANES. */
INLINE void vec_store_part(float *to, vec value, size_t count)
{
    if (count == LANES) {
        vec_store(to, value);
        return;
    }
#if defined(VECTOR_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#else
    /* AVX2 has a masked store too, but on AMD it is slower than this. */
    UNROLL
    for (size_t lane = 0; lane < LANES - 1; lane++) {
        if (lane < count) {
            to[lane] = value[lane];
        }
    }
#endif
}

/* a * b + c, rounded once where the instruction set can. */
INLINE vec vec_fma(vec a, vec b, vec c)
{
#if defined(VECTOR_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(VECTOR_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}

/* a < b ? yes : no, in each lane. */
INLINE vec vec_if_less(vec a, vec b, vec yes, vec no)
{
    vec_bits less = (vec_bits)(a < b);
    return (vec)((less & (vec_bits)yes) | (~less & (vec_bits)no));
}

/* Bit i is set if any bit of lane i is. */
INLINE uint32_t vec_nonzero(vec value)
{
#if defined(VECTOR_AVX512)
    return _mm512_test_epi32_mask((__m512i)value, (__m512i)value);
#elif defined(VECTOR_AVX2)
    return (uint32_t)_mm256_movemask_ps((vec)((vec_bits)value == 0)) ^ 0xff;
#else
    uint32_t mask = 0;
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        mask |= (uint32_t)(((vec_bits)value)[lane] != 0) << lane;
    }
    return mask;
#endif
}

/* Adding x * 0 turns NaN and infinity of either sign into NaN, so divergence reaches the loss. */
INLINE vec vec_relu(vec x)
{
    vec zero = {0};
    return vec_fma(x, zero, vec_if_less(zero, x, x, zero));
}

/* A sum along a row keeps SUM_LANES partial sums, however many vectors they take. Term i goes to
 * number i % SUM_LANES, so the order of the additions is the same for every LANES. */
enum {
    SUM_LANES = 16,
    SUM_VECTORS = SUM_LANES / LANES
};

struct lane_sums {
    vec parts[SUM_VECTORS];
};

/* Adding 0 turns -0 into 0. Terms that are 0 change only that sign, so they may be left out. */
INLINE float lane_sums_total(const struct lane_sums *sums)
{
    quad sum = {0};
    UNROLL
    for (size_t lane = 0; lane < SUM_LANES; lane += 4) {
        vec part = sums->parts[lane / LANES];
        size_t at = lane % LANES;
        quad four = {part[at], part[at + 1], part[at + 2], part[at + 3]};
        sum = lane == 0 ? four : sum + four;
    }
    return (sum[0] + sum[2]) + (sum[1] + sum[3]) + 0.0F;
}

INLINE quad quad_load(const float *from)
{
    quad value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void quad_store(float *to, quad value)
{
    memcpy(to, &value, sizeof value);
}

/* Four of the lanes of a, numbered 0 to 3, and of b, numbered 4 to 7. */
#ifdef __clang__
#define QUAD_PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t quad_lanes __attribute__((vector_size(sizeof(quad))));
#define QUAD_PICK(a, b, ...) __builtin_shuffle(a, b, (quad_lanes){__VA_ARGS__})
#endif

/* Runs `step(..., at, count)` over `total` floats: whole vectors, and then any shorter rest. */
#define FOR_VECTORS(total, step, ...)                                                              \
    do {                                                                                           \
        size_t whole = (total) / LANES * LANES;                                                    \
        for (size_t at = 0; at < whole; at += LANES) {                                             \
            step(__VA_ARGS__, at, LANES);                                                          \
        }                                                                                          \
        if ((total) % LANES != 0) {                                                                \
            step(__VA_ARGS__, whole, (total) % LANES);                                             \
        }                                                                                          \
    } while (0)
