/* device_worker.h: a thread that trains batches on one place, and what a trainer's workers share.
 */
#pragma once

#include "trainer/job/workers.h"
#include "trainer/model/setup.h"
#include "trainer/parallel/thread_group.h"
#include "trainer/report/progress.h"
#include "trainer/report/stopwatch.h"
#include "trainer/store/transfer.h"

/* A worker's local scope, beside its place in the program. */
struct device_worker {
    struct batch *batches[2]; /* The one that computes, and the one that is parsed meanwhile. */
    struct transfer fetches[2];
    struct transfer push;
    float *dense;
    struct program_output output;
    double first_loss;
    struct stopwatch stopwatch;
};

struct worker_pool {
    /* Set by the owner before worker_pool_start. */
    const struct setup *setup;
    const struct dataset *dataset;
    struct store *store; /* Its session is synchronized. */
    struct compiled_program *program;
    struct progress *progress;
    size_t threads, cores;
    struct workers share;
    const struct mode *mode;

    void *shared; /* The mode's own. */
    struct feed *feed;
    struct call *report; /* For the feed's checksums. */
    struct device_worker *workers;
    struct thread_group group;
    bool has_group;
    uint64_t first_step, first_batches;
    double serial_seconds; /* For train.debug. */
};

/* How workers turn batches into updates. */
struct mode {
    /* Makes `shared`, before the feed opens. `fini` follows, whatever the result. */
    enum status (*init)(struct worker_pool *pool, struct error *err);
    void (*fini)(struct worker_pool *pool);
    enum status (*work)(void *pool, size_t worker, struct error *err);
    /* For worker_pool_await_model; NULL if the shards have the whole model at every step. */
    enum status (*await_model)(struct worker_pool *pool, struct error *err);
    bool binds_threads; /* For those that sleep in each step, and then must work side by side. */
};

/* For modes: the first starts a batch forward and backward, and the second waits for the worker's
 * `output` and counts it. A GPU computes in between. */
MUST_USE enum status device_worker_launch(struct worker_pool *pool, size_t worker,
                                          const struct batch *batch, const float *const *rows,
                                          const float *dense, struct error *err);
MUST_USE enum status device_worker_collect(struct worker_pool *pool, size_t worker,
                                           const struct batch *batch, struct error *err);
/* The part of the second that says STATUS_DIVERGED, for a mode that fills `output` itself. */
MUST_USE enum status device_worker_check_loss(const struct worker_pool *pool,
                                              struct device_worker *worker, struct error *err);
