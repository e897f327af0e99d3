/* peaks.h: the best that each measure has been in a run's evaluations. */
#pragma once

#include "trainer/eval/evaluation.h"

/* Starts as {0}. */
struct peaks {
    uint64_t steps[MEASURE_COUNT]; /* 0 if there has been none. */
    double values[MEASURE_COUNT];
};

void peaks_add(struct peaks *peaks, const struct evaluation *evaluation);
/* Logs a warning if `last` is clearly worse than an earlier evaluation. */
void peaks_warn_of_decline(const struct peaks *peaks, const struct evaluation *last);
