/* shift.h: a trainer's device workers, from one agreed point in the job until the data ends or
 * something fails. A rollback ends one shift and begins another. */
#ifndef SHERD_RUN_SHIFT_H
#define SHERD_RUN_SHIFT_H

#include "trainer/graph/replicas.h"
#include "trainer/run/crew.h"
#include "trainer/run/progress.h"
#include "trainer/run/setup.h"
#include "trainer/run/stopwatch.h"
#include "trainer/store/transfer.h"

/* A worker's local scope, beside its place in the program. */
struct worker {
    struct batch *batches[2]; /* The one that computes, and the one that is parsed meanwhile. */
    struct transfer fetches[2];
    struct transfer push;
    float *dense;
    struct program_output output;
    double first_loss;
    struct stopwatch stopwatch;
};

struct shift {
    /* Set by the owner before shift_start. */
    const struct setup *setup;
    const struct dataset *dataset;
    struct store *store; /* Its session has settled. */
    struct program *program;
    struct progress *progress;
    size_t threads;

    const struct mode *mode;
    void *shared;              /* The mode's own. */
    struct replicas *replicas; /* If the mode sums dense gradients on the devices. */
    struct feed *feed;
    struct call *report; /* For the feed's checksums. */
    struct worker *workers;
    struct crew crew;
    bool has_crew;
    uint64_t first_step, first_batches;
};

/* How workers turn batches into updates. */
struct mode {
    /* Makes `shared`, before the feed opens. `fini` follows, whatever the result. */
    enum status (*init)(struct shift *shift, struct error *err);
    void (*fini)(struct shift *shift);
    enum status (*work)(void *shift, size_t worker, struct error *err);
    /* For shift_await_model; NULL if the shards have the whole model at every step. */
    enum status (*await_model)(struct shift *shift, struct error *err);
};

extern const struct mode async_mode, sync_mode, nccl_mode, geo_mode;

/* In sync and geo mode a trainer's workers send together, as one. */
size_t shift_senders(const struct job *job, size_t threads);

/* Starts the workers; the last to run out of data sends complete. Call shift_end afterwards,
 * whatever the result. */
MUST_USE enum status shift_start(struct shift *shift, struct error *err);
void shift_end(struct shift *shift);

/* Rank 0's main thread, before a save: returns once the shards hold the whole model. That stays so
 * until the job is next released. */
MUST_USE enum status shift_await_model(struct shift *shift, struct error *err);

/* For modes: the first starts a batch forward and backward, and the second waits for the worker's
 * `output` and counts it. A GPU computes in between. With replicas, a batch may be empty, and their
 * call that ends the step goes in between. */
MUST_USE enum status shift_launch(struct shift *shift, size_t worker, const struct batch *batch,
                                  const float *const *rows, const float *dense, struct error *err);
MUST_USE enum status shift_collect(struct shift *shift, size_t worker, const struct batch *batch,
                                   struct error *err);

#endif
