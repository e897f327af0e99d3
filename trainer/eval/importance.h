/* importance.h: `eval --importance`: how much worse a model does when an input is permuted among
 * the rows, on a sample of them. One thread. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/eval/head_measures.h"
#include "trainer/model/scorer.h"

/* A column or slot. The parts of a vector go together, as do the dense and sparse uses of a name.
 */
struct input_importance {
    const char *name;
    struct head_measures *heads; /* With the input permuted. */
    double harm; /* The rise of the heads' losses as shares of a constant's, by their weights. */
};

/* Starts as {0}. */
struct importance {
    uint64_t rows;
    size_t head_count;
    struct head_measures baseline[JOB_LABELS_MAX]; /* Of the same rows, as they are. */
    struct input_importance *inputs;               /* The most harm first. */
    size_t count;
    struct arena arena;
};

/* Reads the dataset once, and scores the sample once for each input. Call importance_fini whatever
 * the result. */
MUST_USE enum status importance_measure(struct importance *importance, const struct scorer *scorer,
                                        const struct dataset *dataset, struct error *err);
void importance_fini(struct importance *importance);
