/* sample.h: the labels and numbers of some training rows. They depend on the rows alone: not on the
 * seed, the machine or the cluster. One thread. */
#pragma once

#include "trainer/data/dataset.h"

#include <stdatomic.h>

struct sample_request {
    bool wants_rows;    /* For `numbers` and the labels' moments. */
    bool wants_classes; /* Reads on until it has seen both of each label, or all rows of the files.
                         */
    bool wants_count;
    const atomic_bool *stop;
};

struct sampled_label {
    uint64_t rows;                /* That have it. */
    double weight, mean, squares; /* Its weighted mean, and the squared distances from that. */
    bool has_positive, has_negative;
};

/* Starts as {0}. */
struct sample {
    struct buffer numbers; /* [number_rows][dense_count] of float; NAN if missing. */
    size_t number_rows;
    uint64_t rows;          /* That were read. The rest of this paragraph is of them. */
    uint64_t negative_rows; /* As data.keep_negatives means it. */
    struct sampled_label labels[JOB_LABELS_MAX];
    bool is_whole; /* There are no other training rows. */

    uint64_t total_rows; /* As row_index_count gives it. */
};

/* Passes over wrong rows, which training reports. */
MUST_USE enum status sample_take(struct sample *sample, const struct job *job,
                                 const struct sample_request *request, struct error *err);
void sample_fini(struct sample *sample);
