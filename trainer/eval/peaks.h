/* peaks.h: the best that each measure has been in a run's evaluations. */
#pragma once

#include "trainer/eval/evaluation.h"

struct peak {
    uint64_t step; /* 0 if there has been none. */
    double value;
};

/* Starts as {0}. */
struct peaks {
    struct peak heads[JOB_LABELS_MAX][MEASURE_COUNT];
};

void peaks_add(struct peaks *peaks, const struct evaluation *evaluation);
/* Logs a warning if `last` is clearly worse than an earlier evaluation. */
void peaks_warn_of_decline(const struct peaks *peaks, const struct evaluation *last);
