/* lanes.h: the lanes that one trainer reads. Each has a thread, which reads windows of unparsed
 * rows into a queue, and its workers find their batches there. A worker takes its lane's lock only
 * to go from one window to the next. Any thread, but one at a time for each worker. */
#pragma once

#include "common/base/thread.h"
#include "trainer/data/share.h"
#include "trainer/data/window.h"

struct lane;
struct queued_window;

struct lane_worker {
    /* Of the batch that it is parsing, or will ask for next. */
    _Alignas(CACHE_LINE_BYTES) _Atomic(uint64_t) position;
    _Atomic(uint64_t) calls;
    _Atomic(const struct queued_window *) current; /* NULL unless it has the next batch. */
    struct lane *lane;
    size_t first_row, end_row; /* Its part of the lane's turn. */
    bool starved;              /* Waits for a window after the newest. Under the lane's lock. */
};

/* How far the lanes have read an epoch whose rows are not counted. */
struct epoch_extent {
    uint64_t epoch, turns;
    size_t lanes_ended;
};

struct lanes {
    const struct dataset *dataset;
    const struct features *features;
    struct feed_options options;
    uint64_t first_epoch;
    struct lane_worker *workers;
    struct thread starter; /* Works out the share, which may take a pass over the files. */
    struct share share;
    pthread_mutex_t report_lock;
    atomic_bool is_started, stop;

    struct monitor monitor; /* Guards all below. It is taken before a lane's lock. */
    struct lane *items;
    size_t count;
    enum status status; /* Why `stop` is set. Neither changes after that. */
    struct error error;
    struct epoch_extent extents[2]; /* No lane is more than one epoch ahead of another. */
};

/* Starts reading. `options` has no defaults left. lanes_fini follows, whatever the result. */
MUST_USE enum status lanes_init(struct lanes *lanes, const struct dataset *dataset,
                                const struct features *features, const struct feed_options *options,
                                struct error *err);
/* False if a file system holds one of the threads, which then keeps the memory. */
bool lanes_fini(struct lanes *lanes);
/* Ends every present and future lanes_find with this, unless there was an earlier reason. */
void lanes_fail(struct lanes *lanes, enum status status, const struct error *err);

struct lane_rows {
    const struct window *window;
    size_t first, count;
    uint64_t position;
};

/* Waits for the rows of the worker's next batch, which stay until lanes_pass. STATUS_END after the
 * last. With `stop`, it is STATUS_AGAIN if that turns true first. */
MUST_USE enum status lanes_find(struct lanes *lanes, size_t worker, const atomic_bool *stop,
                                struct lane_rows *out, struct error *err);
void lanes_pass(struct lanes *lanes, size_t worker);

/* The rows that these workers get in an epoch, or in a whole round. Until they are known, it is a
 * generous guess. Only after a lanes_find has succeeded. */
double lanes_epoch_rows(const struct lanes *lanes);
