/* number_encoding.h: under `dense_transform: quantile`, turns each dense column into several
 * inputs: a ramp for each interval between its knots, and last a flag for a missing number. This is
 * the piecewise linear encoding. Read-only once made; any thread. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/job/features.h"
#include "trainer/job/job.h"

/* So that neither an interval's length nor its reciprocal overflows. */
#define KNOT_MAX 1e37F
#define KNOT_GAP_MIN 1e-30F

/* Each array is [features_dense_width]. Input i is `missing[i]` if its column's number x is NAN,
 * and otherwise (clamp(x, low[i], high[i]) - zero[i]) * slope[i]. */
struct number_encoding {
    float *low, *high, *zero, *slope, *missing;
};

/* Reads data.numbers, and sets `features->dense_starts`. The arrays lie in `arena`. */
MUST_USE enum status number_encoding_init(struct number_encoding *encoding, const struct job *job,
                                          struct features *features, struct arena *arena,
                                          struct error *err);

enum {
    NUMBER_ENCODING_SPARE_FLOATS = 4
};

/* From [rows][dense_count] to [rows][features_dense_width], with the spare floats after that. */
void number_encoding_apply(const struct number_encoding *encoding, const struct features *features,
                           const float *numbers, size_t rows, float *inputs);
