/* hash.h: hashes and keyed random numbers. Ids, partitions and first values come from these,
 * so stored models depend on every bit: they never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* XXH3, 64 bits. A hot loop may inline the same function from <xxhash.h>. */
uint64_t hash_bytes(const void *data, size_t size, uint64_t seed);
/* XXH3 of a C string, with seed 0. */
uint64_t hash_name(const char *name);

/* SplitMix64's finalizer: a bijection in which every input bit reaches every output bit. */
static inline uint64_t hash_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

/* Output number `index` of SplitMix64 seeded with `key`. Nest it to combine several keys. */
static inline uint64_t hash_draw(uint64_t key, uint64_t index)
{
    return hash_mix(key + (index + 1) * 0x9e3779b97f4a7c15);
}

/* Maps the top 24 bits of a draw onto [-1, 1). */
static inline float hash_signed_unit(uint64_t draw)
{
    return (float)(int32_t)(draw >> 40) * 0x1p-23F - 1.0F;
}

/* Differs between calls and between processes; never 0. Names things, never trains them. */
uint64_t hash_unique_token(void);
