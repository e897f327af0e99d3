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
    float first_label;
};

void label_evidence_add(struct label_evidence *evidence, const struct job *job, struct bytes row);

/* Whether the tokens can be nothing but labels with weights. */
static inline bool label_evidence_is_proof(const struct label_evidence *evidence)
{
    return evidence->has_non_feature && !evidence->has_non_label;
}
