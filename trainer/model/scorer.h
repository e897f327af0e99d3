/* scorer.h: runs a dataset forward through the model in a store. It changes nothing. */
#pragma once

#include "trainer/data/feed.h"
#include "trainer/data/infer/skew.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/model/setup.h"

struct scorer {
    const struct setup *setup;
    struct store *store;
    struct compiled_program *program;
    size_t threads; /* At most the program's places. */
    const _Atomic bool *stop;
    /* May be NULL. It may replace a batch's output, on the thread that computed it. */
    enum status (*finish)(void *context, size_t thread, struct batch *batch,
                          struct program_output *output, struct error *err);
    void *finish_context;
};

/* Is given each batch, one at a time and in input order, on some worker's thread. */
typedef enum status (*score_sink)(void *context, const struct batch *batch,
                                  const struct program_output *output, struct error *err);

/* Fills `skew`, which the caller releases whatever the result. An unseen value is one that has no
 * row in the model. */
MUST_USE enum status scorer_run(const struct scorer *scorer, const struct dataset *dataset,
                                score_sink sink, void *context, struct skew_report *skew,
                                struct error *err);

/* Batches that come from no feed. `next` is called as feed_next is, on each of the threads. */
struct batch_source {
    void *context;
    enum status (*next)(void *context, size_t thread, struct batch *batch, struct error *err);
};

MUST_USE enum status scorer_run_batches(const struct scorer *scorer, struct batch_source source,
                                        score_sink sink, void *context, struct error *err);
