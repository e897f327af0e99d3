/* share.h: which rows of a dataset each worker gets. Every trainer works out the same division,
 * from counts of rows and the files' order alone.
 *
 * Workers are grouped into lanes. A lane is a run of workers with a reader and a shuffle window of
 * its own, and a trainer reads only the lanes of its workers. In each epoch a lane is dealt a list
 * of pieces of files. Any thread. */
#pragma once

#include "trainer/data/feed.h"
#include "trainer/data/row_index.h"

#include <pthread.h>

enum {
    OPEN_FILES_MAX = 32 /* In one lane. */
};

enum share_kind {
    SHARE_IN_ORDER, /* One lane reads the files one after another. */
    SHARE_BLOCKS,   /* Blocks are permuted, and each lane gets exactly its part of the rows. */
    SHARE_STREAMS   /* The rows are not counted, and lanes get whole files. */
};

struct piece {
    uint32_t file;
    /* The rest is for SHARE_BLOCKS; any other piece goes to the end of its file. Rows that are not
     * in the dataset's part do not count. */
    uint32_t block;
    uint64_t skipped_rows, rows;
    bool ends_block;
    uint8_t cursor; /* Which of the lane's reads it. */
};

struct share {
    const struct dataset *dataset;
    enum share_kind kind;
    bool is_shuffled;
    struct row_index *index; /* NULL unless the rows are counted. */
    uint64_t rows;           /* If they are. */
    size_t row_bytes;        /* Their mean plain size, or 0. */
    size_t all_workers, turn_rows, lanes;
    size_t cursors;     /* How many pieces a lane reads side by side, at most. */
    size_t window_rows; /* In all lanes together. */
    /* A window holds so many blocks that the order of the rows in the files cannot show in it. */
    bool has_small_blocks;

    struct buffer blocks; /* Of struct piece, in the files' order. */
    pthread_mutex_t lock; /* For the two below. */
    struct buffer order;  /* Of uint32_t: the blocks, as `order_epoch` takes them. */
    uint64_t order_epoch;
};

/* May read the files through. share_fini is safe after a failure too, and on zeroed memory. */
MUST_USE enum status share_init(struct share *share, const struct dataset *dataset,
                                const struct feed_options *options, const atomic_bool *stop,
                                struct error *err);
void share_fini(struct share *share);

/* With `lane` equal to the count of lanes, it is the count of workers. */
size_t share_first_worker(const struct share *share, size_t lane);
/* The rows of a turn that go to the workers before this one. */
size_t share_rows_before(const struct share *share, size_t worker);
/* The most text that a window of so many rows may hold, so that long rows shrink the shuffle and do
 * not swell the memory. */
uint64_t share_window_bytes(size_t rows);
/* Stream 0 orders the blocks, and the others are the lanes'. */
uint64_t share_key(const struct share *share, uint64_t epoch, uint64_t stream);

/* Of `rows` dealt in turns of `turn_rows`, how many have a place from `first` to `end` in theirs.
 */
uint64_t share_of_turns(uint64_t rows, size_t turn_rows, size_t first, size_t end);

/* Replaces `pieces` with the lane's for the epoch. */
MUST_USE enum status share_deal(struct share *share, uint64_t epoch, size_t lane,
                                struct buffer *pieces, struct error *err);
