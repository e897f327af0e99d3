/* feed.h: streams a dataset as batches to a trainer's workers.
 *
 * The batches are a pure function of (files, settings, seed, epoch, rank, trainers, workers).
 * Batch k of an epoch goes to worker k % workers, on its turn k / workers. An epoch's last turn
 * is filled up with empty batches, so all workers see the same positions. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/batch_storage.h"

#include <stdatomic.h>

struct feed;

struct feed_options {
    size_t rank, trainers; /* This process reads its share of the rows. */
    size_t workers;
    size_t batch_size;
    uint64_t epochs; /* Not for a round, which has one for each of its files. */
    bool training;   /* If false: input order, no shuffle, no warning about scales. */
    /* [workers], or NULL for the start. Each worker gets only the batches at or after its own
     * position, which may lie past the end of an epoch. */
    const uint64_t *first_positions;
    /* May be NULL. Is given the dataset's checksums that have grown, on the reading thread, before
     * any worker gets those rows. It must return once `*stop` is set. A failure ends the feed. */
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
 * STATUS_CANCELLED after feed_cancel. Skipped rows make a labelled batch shorter.
 *
 * It may wait for a slower worker, but only if this one has made over 64 more calls (in geo mode,
 * 64 + geo_steps). So never hold one worker back until another returns from here, unless their
 * counts of calls are that close. */
MUST_USE enum status feed_next(struct feed *feed, size_t worker, struct batch *batch,
                               struct error *err);

/* Waits until feed_next would not. False if `*stop` turns true first. */
bool feed_await(struct feed *feed, size_t worker, const atomic_bool *stop);

/* Ends every present and future feed_next. Any thread. */
void feed_cancel(struct feed *feed);

/* The share of all epochs' input that has been handed out, from 0 to 1. Any thread. */
double feed_progress(const struct feed *feed);
/* Rows dropped under `on_error: skip`. Any thread. */
uint64_t feed_skipped_rows(const struct feed *feed);
