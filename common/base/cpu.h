/* cpu.h: what this process may run on. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum cpu_level {
    CPU_PORTABLE,
    CPU_AVX2,
    CPU_AVX512,
    CPU_LEVEL_COUNT
};

/* The widest code that this CPU runs. SHERD_CPU=portable|avx2 in the environment lowers it. */
enum cpu_level cpu_level(void);
const char *cpu_level_name(enum cpu_level level);
/* Whether the level is CPU_AVX512, and the CPU has AVX-512 BF16 too. */
bool cpu_has_bf16(void);

/* The cores that this process may use: its affinity mask, capped by its cgroup's quota. */
size_t cpu_count(void);

/* For each turn of a loop that waits for another core. */
static inline void cpu_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}
