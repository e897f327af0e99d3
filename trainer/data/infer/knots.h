/* knots.h: places a dense column's knots by a sample of its numbers. No I/O; any thread. */
#pragma once

#include "common/base/memory.h"

/* Appends the column's entry in data.numbers, such as "{knots: [0, 2, 9], center: 2}", with at most
 * `ramps` + 1 knots. Reorders `numbers`, in which NAN is a missing one. */
void knots_describe(float *numbers, size_t count, size_t ramps, struct buffer *out);
