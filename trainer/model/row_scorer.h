/* row_scorer.h: from records in memory to batches and scores, by the trainer's own parser and
 * kernels. It knows no format, and keeps no weights. One thread at a time for each scorer. */
#pragma once

#include "trainer/data/infer/unseen.h"
#include "trainer/data/parse/builder.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/model/named_output.h"

enum {
    ROW_SCORER_BATCH_ROWS = 256
};

struct row_scorer {
    const struct setup *setup;
    struct unseen unseen;       /* Its fields have the counts of the last run. */
    char *layer;                /* NULL if it gives scores. */
    struct named_output output; /* Of the layer. Layouts may leave out its unread inputs. */
    struct compiled_program *program;
    struct builder builder;
    struct batch *batch;
    struct buffer record, rows;
};

/* One step's parameters. */
struct model_weights {
    const float *dense; /* [dense_floats] */
    void *context;
    /* Fills the values of rows[table_count], as READ_MARKED does. */
    enum status (*read)(void *context, const struct rows *rows, struct error *err);
};

struct row_source {
    void *context;
    /* Gives a record, which need not be padded, and the layout that it is read by. STATUS_END
     * after the last row, and STATUS_INVALID for a wrong one. Any other failure ends the run. */
    enum status (*next)(void *context, const struct layout **layout, struct bytes *record,
                        struct error *err);
};

/* Adds the source's next row to the builder's batch, by way of `room`. */
MUST_USE enum status row_source_add(struct row_source source, struct builder *builder,
                                    struct buffer *room, struct error *err);

struct row_sink {
    void *context;
    /* Is given each batch in order. */
    enum status (*take)(void *context, size_t first_row, const struct batch *batch,
                        const struct program_output *output, struct error *err);
    /* Is told of a wrong row, which keeps its place as a skipped one. If this is NULL, a wrong row
     * fails the run, with its index. */
    void (*reject)(void *context, size_t row, const struct error *cause);
};

/* It gives the vectors of the named output `layer`, or scores if that is NULL. `setup` must outlive
 * the scorer. row_scorer_fini is safe after a failure, and on zeroed memory. */
MUST_USE enum status row_scorer_init(struct row_scorer *scorer, const struct setup *setup,
                                     const char *layer, struct error *err);
void row_scorer_fini(struct row_scorer *scorer);

/* After STATUS_NO_MEMORY the scorer's buffers remember the failure, so it must be made anew. */
MUST_USE enum status row_scorer_run(struct row_scorer *scorer, const struct model_weights *weights,
                                    struct row_source source, struct row_sink sink,
                                    struct error *err);
