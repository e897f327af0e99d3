/* Four lanes suit SSE2 and NEON; for any other CPU the compiler splits them up. */
#define LANES 4
#define KERNELS cpu_kernels_portable
#include "trainer/device/cpu/template.h"

const struct cpu_kernels *cpu_kernels_for(enum cpu_level level)
{
    switch (level) {
#ifdef __x86_64__
    case CPU_AVX512:
        return &cpu_kernels_avx512;
    case CPU_AVX2:
        return &cpu_kernels_avx2;
#endif
    default:
        return &cpu_kernels_portable;
    }
}

/* AMD's vdpbf16ps takes two terms in the time of one multiply-add. Intel's takes four times as
 * long, and is slower than float32: its quick bf16 is AMX. */
const struct bf16_kernels *bf16_kernels_find(void)
{
#ifdef __x86_64__
    if (cpu_has_bf16() && __builtin_cpu_is("amd")) {
        return &bf16_kernels_avx512;
    }
#endif
    return NULL;
}
