/* reader.h: reads one lane's pieces, an epoch at a time, into shuffled windows of unparsed rows.
 * One thread at a time. */
#pragma once

#include "trainer/data/cursor.h"
#include "trainer/data/label_runs.h"

/* A cursor, and its way through the pieces that are its own. */
struct reader_cursor {
    struct cursor cursor;
    size_t next_piece;
    uint64_t weight; /* The sum of their `rows`; 0 once they have been read. */
    uint64_t rows_read;
};

struct reader {
    struct share *share;
    size_t lane;
    size_t turn_rows;    /* Of the lane's workers. */
    size_t shuffle_rows; /* 0 for input order. */
    size_t window_rows;
    uint64_t epoch_rows; /* The lane's, if the rows are counted. */
    struct reader_cursor *cursors;
    struct label_runs *label_runs; /* NULL where the order cannot matter, or is meant. */
    struct buffer new_checksums;   /* Those that have grown. The owner clears it. */

    uint64_t epoch, rows_read;
    uint64_t planned_rows; /* Where the window that is planned ends, for SHARE_BLOCKS. */
    struct buffer pieces;
    size_t pieces_done;
    uint64_t bytes, bytes_done; /* Of those pieces' files. */
};

/* With no `features`, it takes labels in any order. reader_fini is safe after a failure too, and on
 * zeroed memory. Once `*stop` is set, reading ends with STATUS_CANCELLED. */
MUST_USE enum status reader_init(struct reader *reader, struct share *share, size_t lane,
                                 const struct features *features, const atomic_bool *stop,
                                 struct error *err);
void reader_fini(struct reader *reader);

MUST_USE enum status reader_start_epoch(struct reader *reader, uint64_t epoch, struct error *err);
/* Right after the first reader_start_epoch: passes over as many of the turns before `turn` as it
 * can without reading them. The later windows stay as they would have been. */
MUST_USE enum status reader_seek(struct reader *reader, uint64_t turn, struct error *err);
/* Fills the epoch's next window. */
MUST_USE enum status reader_fill(struct reader *reader, struct window *window, struct error *err);
