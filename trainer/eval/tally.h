/* tally.h: gathers scored rows, and gives each head's measures of them. Every measure is exact, and
 * counts each row by its weight. In retrieval a score is a rank. One thread at a time. */
#pragma once

#include "common/base/error.h"
#include "trainer/eval/head_measures.h"
#include "trainer/graph/compiled_program.h"

struct head_tally;

struct tally {
    const struct features *features;
    bool has_groups; /* The batches' first kept column has each row's, for the group AUC. */
    uint64_t rows;
    size_t head_count;
    struct head_tally *heads;
};

/* tally_fini is safe after a failure, and on {0}. */
MUST_USE enum status tally_init(struct tally *tally, const struct features *features,
                                bool has_groups, struct error *err);
void tally_fini(struct tally *tally);

/* Adds the batch's rows from `first` to `end`. The last bits of the sums depend on their order. */
MUST_USE enum status tally_add(struct tally *tally, const struct batch *batch,
                               const struct program_output *output, size_t first, size_t end,
                               struct error *err);
/* Fills heads[head_count]. */
void tally_finish(struct tally *tally, struct head_measures *heads);
