/* reader.h: the serial part of feeding: reads a trainer's share, an epoch at a time, into shuffled
 * windows of unparsed rows. One thread. */
#pragma once

#include "trainer/data/feed.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/share.h"

#include <stdatomic.h>

struct window_row {
    size_t offset; /* In the window's text. */
    uint64_t line;
    uint32_t size;
    uint32_t file; /* Index into the dataset's. */
};

/* A run of whole batches; only an epoch's last window may end with a short one, or be empty. Starts
 * as {0}, and keeps its memory when it is filled again. */
struct window {
    struct buffer text; /* With CELLS_PADDING_BYTES to spare. */
    struct buffer rows; /* Of struct window_row, in the order to train in. */
    size_t row_count;
    uint64_t epoch;
    uint64_t first_row; /* How many of the epoch's rows came before. */
    bool ends_epoch;
    double read_before, read_after; /* The share of the epoch's input, from 0 to 1. */
};

void window_fini(struct window *window);

struct reader {
    const struct dataset *dataset;
    struct share share;
    size_t rank, batch_size;
    size_t shuffle_rows; /* 0 for input order. */
    size_t window_rows;
    uint32_t *order; /* The share's files, as this epoch reads them. */
    struct row_file file;
    size_t block; /* Of the open file. */
    bool is_in_block;
    /* If the dataset takes checksums: that of the open block, and a list of those that have grown,
     * which the owner clears. */
    struct data_checksum checksum;
    struct buffer new_checksums;

    uint64_t epoch;
    size_t files_done, files_end; /* In `order`. */
    uint64_t bytes_done;          /* Of those files. */
    uint64_t rows_in_file;
    size_t stride_place; /* Records since the last whole stride of runs. */
    uint64_t rows_kept;
};

/* reader_fini is safe after a failure too. */
MUST_USE enum status reader_init(struct reader *reader, const struct dataset *dataset,
                                 const struct feed_options *options, struct error *err);
void reader_fini(struct reader *reader);

void reader_start_epoch(struct reader *reader, uint64_t epoch);
/* Fills the epoch's next window. STATUS_CANCELLED, with no message, once `*stop` is set. */
MUST_USE enum status reader_fill(struct reader *reader, struct window *window,
                                 const atomic_bool *stop, struct error *err);
