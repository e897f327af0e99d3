/* feed.h: streams a dataset as batches to a trainer's workers.
 *
 * A worker's batches are a pure function of (files, settings, seed, epoch, the job's workers, its
 * own number). An epoch is filled up with empty batches, so all workers of one feed see the same
 * positions. Where the rows can be counted, only its last turn has short ones; where they cannot,
 * the feeds of different trainers may end it on different turns. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/batch_storage.h"

#include <stdatomic.h>

struct feed;

struct feed_options {
    /* This process feeds `workers` of the job's `all_workers`, from `first_worker` on. */
    size_t workers, first_worker, all_workers; /* The last is `workers` if it is 0. */
    size_t batch_size;                         /* The most rows in one batch. */
    /* The rows of all workers' batches on one turn, shared evenly; 0 if each batch is full. */
    size_t turn_rows;
    uint64_t epochs; /* Not for a round, which has one for each of its files. */
    bool training;   /* If false: input order, all negatives, no warning about scales. */
    /* Only the first batches are wanted. They are a fair sample of all the rows, but of a stream
     * only of its first window. Labels in long runs are then no error. */
    bool is_sample;
    /* [workers], or NULL for the start. Each worker gets only the batches at or after its own
     * position, which may lie past the end of an epoch. Of counted blocks, and of columnar files in
     * their order, at most a window before that is read. */
    const uint64_t *first_positions;
    /* May be NULL. Is given the dataset's checksums that have grown, on one reading thread at a
     * time, before any worker gets those rows. It must return once `*stop` is set. A failure ends
     * the feed. */
    enum status (*report)(void *context, struct bytes list, const atomic_bool *stop,
                          struct error *err);
    void *report_context;
};

/* Starts reading. `dataset` and `features` must outlive the feed. */
MUST_USE enum status feed_create(const struct dataset *dataset, const struct features *features,
                                 const struct feed_options *options, struct feed **out,
                                 struct error *err);
/* No feed_next may be running. */
void feed_destroy(struct feed *feed);

/* Fills `batch` with the worker's next batch; one thread per worker at a time. STATUS_END after the
 * last batch, STATUS_INVALID for bad data (with file, line and cause; all workers then get it),
 * STATUS_CANCELLED after feed_cancel. Skipped rows make a labelled batch shorter, as
 * data.keep_negatives does.
 *
 * It may wait for a slower worker, but only if this one has made over 64 more calls (in geo mode,
 * 64 + geo_steps). So never hold one worker back until another returns from here, unless their
 * counts of calls are that close. */
MUST_USE enum status feed_next(struct feed *feed, size_t worker, struct batch *batch,
                               struct error *err);

/* Waits until feed_next would not. False if `*stop` turns true first. */
bool feed_await(struct feed *feed, size_t worker, const atomic_bool *stop);

/* Whether feed_next has its rows at hand. False at the start of a window. Any thread. */
bool feed_is_ready(const struct feed *feed, size_t worker);

/* Ends every present and future feed_next. NULL is allowed. Any thread. */
void feed_cancel(struct feed *feed);

/* The share of all epochs' input that has been handed out, from 0 to 1. Any thread. */
double feed_progress(const struct feed *feed);
/* Rows dropped under `on_error: skip`. Any thread. */
uint64_t feed_skipped_rows(const struct feed *feed);
