/* column_origins.h: what each column of a graph's values stands for, in terms that do not depend on
 * the order of the inputs, so that the variables of two models can be matched. Read-only once made.
 */
#pragma once

#include "trainer/graph/core/graph.h"
#include "trainer/job/job.h"

enum input_state {
    INPUT_KEPT,       /* The other model has it too. It has none of the rest. */
    INPUT_ZERO,       /* A field whose rows all start at 0. */
    INPUT_NONZERO,    /* A dense column, or a field whose embeddings start at random. */
    INPUT_PRETRAINED, /* A field whose rows come from a file. */
    INPUT_SHARED      /* A field whose ids have rows already. */
};

struct input {
    const char *name;
    enum input_state state;
};

struct column {
    uint64_t label;
    /* A hash of how it is computed from the nearest layers and inputs. An unmatched input counts as
     * 0, so two columns with one label but another formula have other values. */
    uint64_t formula;
    const struct input *unmatched; /* It exists for this input, which the other model lacks. */
    bool is_zero;                  /* In every row, until the model has learnt. */
};

/* What a variable's rows and columns stand for. Only a layer's weights have `rows`. */
struct axes {
    const struct column *rows, *columns;
};

struct columns {
    struct column *all;
    struct axes *variables;
    uint64_t head_formulas[JOB_LABELS_MAX];
    /* An unmatched input that reaches the score through no weight that could start at 0. */
    const struct input *unweighted;
    bool has_dead_product; /* All its factors are 0, so none of them would get a gradient. */
};

/* `inputs` has the fields and then the dense columns, and must outlive the result. columns_fini is
 * safe after a failure, and on {0}. */
MUST_USE enum status columns_init(struct columns *columns, const struct graph *graph,
                                  const struct input *inputs, struct error *err);
void columns_fini(struct columns *columns);

/* Sets places[i] to the place of now[i] among `old`, or to SIZE_MAX. STATUS_END if either has a
 * column that the other lacks, and no unmatched input accounts for it. */
MUST_USE enum status columns_match(const struct column *old, size_t old_count,
                                   const struct column *now, size_t count, size_t *places,
                                   struct error *err);
