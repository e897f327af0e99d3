/* calls.h: turns a call's offsets into addresses, and hands them to the kernels. */
#pragma once

#include "trainer/device/cpu/cpu_device.h"

/* Runs one call of the step. */
void cpu_run(struct cpu_device *cpu, const struct kernel_call *call);
