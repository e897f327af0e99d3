/* workers.h: how a job's rows are divided among workers, and those among trainers. Any thread.
 *
 * In sync mode the workers are virtual: the job fixes their number, and any threads or GPUs of any
 * trainers run them. Otherwise each thread or GPU is a worker. */
#pragma once

#include "trainer/job/job.h"

enum {
    ELASTIC_RANKS_MAX = 1024, /* Unless cluster.trainers is higher. */
    SLICE_ROWS = 256 /* What a virtual worker takes of a batch, unless the job says otherwise. */
};

struct workers {
    size_t all;          /* In the job. */
    size_t first, count; /* This trainer's. With more trainers than workers, it may have none. */
    size_t turn_rows;    /* When each of them all takes a slice. */
    size_t slice_rows;   /* The most that one takes. */
};

static inline size_t workers_for_batch(size_t batch_size)
{
    return (batch_size - 1) / SLICE_ROWS + 1;
}

static inline bool workers_are_virtual(const struct job *job)
{
    return job->train.mode == TRAIN_SYNC;
}

static inline bool workers_share_gpus(const struct job *job)
{
    return workers_are_virtual(job) && job->train.device == DEVICE_CUDA;
}

/* What keeps trainers from coming and going while the job runs, or NULL. Standard input does too.
 */
static inline const char *workers_fixed_by(const struct job *job)
{
    return job->cluster.pservers.count == 0   ? "a job with no cluster.pservers"
           : job->train.mode == TRAIN_ASYNC   ? "train.mode: async"
           : job->train.mode == TRAIN_GEO     ? "train.mode: geo"
           : job->train.device == DEVICE_CUDA ? "train.device: cuda"
           : job->data.watch                  ? "data.watch"
                                              : NULL;
}

/* Whether a job that asks for no evaluation before its end takes a few, to learn if later epochs do
 * harm. Only with virtual workers does the pause for one change no bit. */
static inline bool workers_pause_for_peaks(const struct job *job)
{
    return workers_are_virtual(job) && job->train.epochs > 1 && job->train.eval_every == NULL &&
           job->train.early_stopping == 0 &&
           (job->data.eval.count > 0 || job->data.eval_fraction > 0);
}

/* Whether all trainers wait for each other at the end of each epoch. In sync mode no step may mix
 * two epochs, since the trainers' share of the workers would decide which steps do. */
static inline bool workers_meet_each_epoch(const struct job *job)
{
    return job->train.eval_each_epoch || workers_fixed_by(job) == NULL ||
           (job->train.mode == TRAIN_SYNC && job->cluster.trainers > 1);
}

/* The count of epochs at which the workers next pause or end, if they have at least `epochs` to do.
 * Gaps that double keep the cost of peaks small, and the best epoch is mostly an early one. */
static inline uint64_t workers_next_pause(const struct job *job, uint64_t epochs)
{
    uint64_t pause = job->train.epochs;
    if (workers_meet_each_epoch(job)) {
        pause = MAX_OF(epochs, 1);
    } else if (workers_pause_for_peaks(job)) {
        for (pause = 1; pause < epochs;) {
            pause *= 2;
        }
    }
    return MIN_OF(pause, job->train.epochs);
}

/* For the trainer that is number `rank` of the `trainers` that take part. */
static inline struct workers workers_among(const struct job *job, size_t rank, size_t trainers,
                                           size_t threads)
{
    size_t batch_size = job->train.batch_size;
    struct workers workers = {.all = trainers * threads};
    if (workers_are_virtual(job)) {
        size_t wanted = job->train.virtual_workers;
        workers.all = wanted != 0 ? MIN_OF(wanted, batch_size) : workers_for_batch(batch_size);
    }
    /* Rounded up, so that rank 0 always has one. */
    workers.first = (rank * workers.all + trainers - 1) / trainers;
    workers.count = ((rank + 1) * workers.all + trainers - 1) / trainers - workers.first;
    workers.turn_rows = job->train.mode == TRAIN_SYNC ? batch_size : batch_size * workers.all;
    workers.slice_rows = (workers.turn_rows - 1) / workers.all + 1;
    return workers;
}

/* The same, among the trainers that the job starts with. */
static inline struct workers workers_of(const struct job *job, size_t rank, size_t threads)
{
    return workers_among(job, rank, job->cluster.trainers, threads);
}

/* The ranks of an elastic job are below this. More trainers than workers would be of no use. */
static inline size_t workers_ranks_max(const struct job *job)
{
    return MAX_OF(job->cluster.trainers, MIN_OF(workers_of(job, 0, 1).all, ELASTIC_RANKS_MAX));
}

/* The shards divide a sync step's gradient by its weight, which gradient_scale: sum divides by
 * this.
 */
static inline double workers_divisor(const struct job *job)
{
    bool sums = job->train.build_strategy.gradient_scale == SCALE_SUM;
    return sums ? (double)workers_of(job, 0, 1).all : 1;
}
