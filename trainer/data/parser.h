/* parser.h: the parallel part of feeding: records to a batch. Each thread has its own. */
#pragma once

#include "trainer/data/dataset_files.h"
#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/builder.h"
#include "trainer/data/window.h"

/* What the parsers of one feed share. Any thread. */
struct parser_shared {
    const struct dataset *dataset;
    const struct features *features;
    bool training;
    atomic_bool empty_row_warned;
    atomic_bool *scale_warned; /* [dense_count] */
    /* [file_count][label_count]: which of 0 and -1 each file has used. */
    _Atomic(uint8_t) *negative_labels;
    _Atomic(uint64_t) skipped_rows;
};

/* parser_shared_fini is safe after a failure too. */
MUST_USE enum status parser_shared_init(struct parser_shared *shared, const struct dataset *dataset,
                                        const struct features *features, bool training,
                                        struct error *err);
void parser_shared_fini(struct parser_shared *shared);

struct parser {
    struct parser_shared *shared;
    struct builder builder;
    struct error last_skipped; /* Why this parser last dropped a row; "" if it never has. */
};

/* parser_fini is safe after a failure too, and on zeroed memory. */
MUST_USE enum status parser_init(struct parser *parser, struct parser_shared *shared,
                                 size_t batch_size, struct error *err);
void parser_fini(struct parser *parser);

/* Fills all of `batch` but its position and worker from `count` rows of the window, less any that
 * it skips, and in training less those that data.keep_negatives leaves out. */
MUST_USE enum status parser_fill(struct parser *parser, const struct window *window, size_t first,
                                 size_t count, struct batch *batch, struct error *err);
