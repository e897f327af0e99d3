/* row_sample.h: a uniform sample of a dataset's unparsed rows, in bounded memory. It depends on the
 * files alone. One thread. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/window.h"

#include <stdatomic.h>

/* Reads the files through, and leaves the sample in `window`, shuffled. It is all the rows if they
 * keep to both limits. A row's `line` is its place in its file. */
MUST_USE enum status row_sample_take(const struct dataset *dataset, size_t rows_max,
                                     size_t bytes_max, const atomic_bool *stop,
                                     struct window *window, struct error *err);
