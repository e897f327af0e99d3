/* heads.h: the calls that score a step's rows on the CPU, and sum its loss. */
#pragma once

#include "trainer/device/cpu/cpu_device.h"

/* KERNEL_SCORE and KERNEL_LOSS. */
void cpu_label_head(struct cpu_device *cpu, const struct kernel_call *call);
void cpu_match(struct cpu_device *cpu, const struct call_matrices *on);
void cpu_match_loss(struct cpu_device *cpu, const struct kernel_call *call,
                    const struct call_matrices *on);
void cpu_count_items(const struct cpu_device *cpu, size_t field);
