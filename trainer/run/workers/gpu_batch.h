/* gpu_batch.h: the host's work for one sync step on GPUs, divided among a pool's threads.
 *
 * Each GPU takes a run of the trainer's slices. A thread reads and packs some slices, and owns a
 * part of the partitions: it finds each GPU's distinct ids there, fetches their rows, and sums the
 * GPUs' gradients. No bit depends on the count of threads.
 *
 * The calls go in the order given here. One that takes a `thread` is made by all threads, and the
 * others by one, with a barrier on either side. */
#pragma once

#include "common/table/tree_sum.h"
#include "trainer/graph/staged_step.h"
#include "trainer/run/workers/device_worker.h"

struct gpu_batch {
    struct worker_pool *pool;
    size_t gpus;
    struct staged_step *steps; /* [gpus] */
    uint64_t position;
    double weight;          /* Of all its rows. */
    _Atomic bool has_ended; /* The data has, so there is no such step. */
    _Atomic bool is_cut;    /* The pool was told to stop while input had stalled. */

    struct dealt_slice *slices; /* The trainer's. */
    struct piece *pieces;       /* [threads][tables][gpus] */
    struct tree_sum *sums;      /* [threads][tables]: across the GPUs. */
    struct transfer *fetches;   /* [threads] */
    struct rows *parts;         /* [threads][stored tables]: each thread's run of the gradients. */
    struct buffer ids, values;  /* Of those. */
};

/* It takes one slot of each GPU's ring. gpu_batch_fini is safe after a failure, and on a zeroed
 * batch. */
MUST_USE enum status gpu_batch_init(struct gpu_batch *batch, struct worker_pool *pool, size_t slot,
                                    struct error *err);
void gpu_batch_fini(struct gpu_batch *batch);

/* These need no parameters, so they may run during the step before. */

/* With `heeds_stop`, input that has stalled cannot keep the pool from stopping. */
MUST_USE enum status gpu_batch_read(struct gpu_batch *batch, size_t thread, bool heeds_stop,
                                    struct error *err);
/* Deals the slices to the GPUs. A batch that has ended or was cut gets none. */
void gpu_batch_deal(struct gpu_batch *batch);
MUST_USE enum status gpu_batch_index(struct gpu_batch *batch, size_t thread, struct error *err);
/* False if the steps need staged_step_reserve. */
MUST_USE bool gpu_batch_lay_out(struct gpu_batch *batch, double unit);
MUST_USE enum status gpu_batch_pack(struct gpu_batch *batch, size_t thread, struct error *err);
MUST_USE enum status gpu_batch_upload(struct gpu_batch *batch, struct error *err);

/* Puts the rows into pinned memory. Unless `dense` is NULL, the first thread fills that too. */
MUST_USE enum status gpu_batch_fetch(struct gpu_batch *batch, size_t thread, float *dense,
                                     struct error *err);

/* Once the GPUs have finished. */

/* Points rows[each sparse table] at the place of all threads' gradients. */
MUST_USE enum status gpu_batch_place_gradients(struct gpu_batch *batch, struct rows *rows,
                                               struct error *err);
/* Fills in the thread's part, in `unit`, and counts its slices as trained. outputs[gpus] are in
 * `from_unit`. STATUS_DIVERGED unless the gradients are sound. */
MUST_USE enum status gpu_batch_sum(struct gpu_batch *batch, size_t thread,
                                   const struct program_output *outputs, double from_unit,
                                   double unit, struct error *err);
/* For each table of the schema. Those after the sparse ones are the caller's, and start empty. */
struct rows *gpu_batch_part(const struct gpu_batch *batch, size_t thread);
