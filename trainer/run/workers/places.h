/* places.h: a pool's GPUs in sync mode: their replicas, and the threads that drive them. The calls
 * that only start something report its failure at the next places_wait. */
#pragma once

#include "trainer/parallel/drivers.h"
#include "trainer/parallel/replicas.h"
#include "trainer/run/workers/device_worker.h"

struct places {
    size_t count;
    struct replicas *replicas;
    struct drivers *drivers;
    float *row; /* Resident replicas are uploaded from here, and downloaded to here. */

    /* What the tasks work on. The steps are [count]. */
    struct staged_step *steps, *next_steps;
    const float *dense;
    double weight;
    unsigned votes;

    /* Of the last step, after the wait. */
    struct program_output *outputs; /* [count] */
    struct replicas_totals *totals; /* [count], and all the same. */
    float *gradient;                /* The dense one, unless the replicas are resident. */
    double test_seconds;
};

/* Starts the threads, connects and tests the replicas, and broadcasts rank 0's `row` if they are
 * resident. Fills in the options' step and deadline. places_fini is safe after a failure, and on
 * zeroed places. */
MUST_USE enum status places_init(struct places *places, const struct worker_pool *pool,
                                 struct replicas_options options, float *row, struct error *err);
/* Any thread. Leaves the communicator, in order or, after a `failure`, at once. */
void places_leave(struct places *places, const struct error *failure);
void places_fini(struct places *places);

/* Starts a step. With `sums` it goes on to places_sum, with no votes. */
void places_train(struct places *places, struct staged_step *steps, const float *dense,
                  double weight, bool sums);
/* Start the calls of replicas.h that have these names. */
void places_sum(struct places *places, unsigned votes);
void places_update(struct places *places);
MUST_USE enum status places_wait(struct places *places, struct error *err);

/* These two wait, also for what was started before. Memory grows only beside no collective. */
MUST_USE enum status places_reserve(struct places *places, struct staged_step *steps,
                                    struct error *err);
MUST_USE enum status places_download(struct places *places, struct error *err);

/* For lookouts, on any thread: STATUS_CANCELLED once nobody wants the collective any more. */
MUST_USE enum status places_check(const struct worker_pool *pool, struct error *err);
