/* gpus.h: the GPUs that tests run on: four emulated ones, or SHERD_TEST_GPUS real ones. */
#pragma once

#include "trainer/graph/staged_step.h"

/* Points SHERD_CUDA_LIBRARY at this build's emulated or real library. For unit_register. */
void gpus_choose_library(void);
bool gpus_are_emulated(void);
/* At most 4. */
size_t gpus_count(void);
/* Puts the job on so many GPUs, from number `first`. */
void gpus_assign(struct job *job, size_t first, size_t count);

/* Stages step->slices, which all list the same ids, with these as their tables' rows. */
MUST_USE enum status gpus_stage(struct staged_step *step, const struct model *model,
                                const float *const *rows, struct error *err);

/* Fails the test unless each value is within `tolerance` times (1 + the expected one's size). */
void assert_close(const float *values, const float *expected, size_t count, double tolerance);
