/* label_evidence.h: whether the first token of a libsvm row can be `label:weight`, a feature, or
 * either. Any thread. */
#pragma once

#include "trainer/job/job.h"

/* What the rows' first tokens show. Starts as {0}. */
struct label_evidence {
    size_t rows;
    bool has_non_label;   /* One cannot be `label:weight`. */
    bool has_non_feature; /* One cannot be a feature: it has no index, or one that comes again. */
    bool has_weight;      /* One has another value than 1. */
    bool has_two_labels;
    /* An index is lower than the one before it: the first token's, or a later one's. */
    bool has_first_unsorted, has_rest_unsorted;
    bool has_rest_one, has_rest_valued; /* A later token has the value 1, or another. */
    float first_label;
};

void label_evidence_add(struct label_evidence *evidence, const struct job *job, struct bytes row);

/* Whether the tokens can be nothing but labels with weights. */
static inline bool label_evidence_is_proof(const struct label_evidence *evidence)
{
    return evidence->has_non_feature && !evidence->has_non_label;
}

/* Whether the first tokens alone are out of order, or alone have other values than 1. */
static inline bool label_evidence_stands_out(const struct label_evidence *evidence)
{
    return (evidence->has_first_unsorted && !evidence->has_rest_unsorted) ||
           (evidence->has_weight && evidence->has_rest_one && !evidence->has_rest_valued);
}
