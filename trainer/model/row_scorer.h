/* row_scorer.h: from rows of text to scores, by the trainer's own parser and kernels, with the
 * tables in memory. One thread at a time for each scorer; scorers share the model. */
#pragma once

#include "trainer/data/parse/builder.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/model/model_reader.h"

struct row_scorer {
    struct row_scorer *next; /* The owner's. */
    const struct model_reader *reader;
    struct table *const *tables;
    struct compiled_program *program;
    struct builder builder;
    struct batch *batch;
    struct layout *layout;
    struct buffer header; /* What `layout` was made from, with its NUL; empty if not a header. */
    struct buffer text, weights;
};

/* `reader` and `tables`, one for each of its features' tables, must outlive the scorer. */
MUST_USE enum status row_scorer_create(const struct model_reader *reader,
                                       struct table *const *tables, struct row_scorer **out,
                                       struct error *err);
void row_scorer_destroy(struct row_scorer *scorer);

/* As sherd_model_score. */
MUST_USE enum status row_scorer_run(struct row_scorer *scorer, const char *header,
                                    const char *const *rows, size_t count, float *scores,
                                    struct error *err);
