/* sample.h: the labels and numbers of some training rows. They depend on the rows alone: not on the
 * seed, the machine or the cluster. One thread. */
#pragma once

#include "trainer/data/dataset.h"

#include <stdatomic.h>

struct sample_request {
    bool wants_rows;    /* For `numbers` and the label's moments. */
    bool wants_classes; /* Reads on until it has seen both, or all rows of the files. */
    bool wants_count;
    const atomic_bool *stop;
};

/* Starts as {0}. */
struct sample {
    struct buffer numbers; /* [number_rows][dense_count] of float; NAN if missing. */
    size_t number_rows;
    uint64_t rows;                /* That were read. The rest of this paragraph is of them. */
    double weight, mean, squares; /* The labels' weighted mean, and squared distances from it. */
    bool has_positive, has_negative;
    bool is_whole; /* There are no other training rows. */

    uint64_t total_rows; /* As row_index_count gives it. */
};

/* Passes over wrong rows, which training reports. */
MUST_USE enum status sample_take(struct sample *sample, const struct job *job,
                                 const struct sample_request *request, struct error *err);
void sample_fini(struct sample *sample);
