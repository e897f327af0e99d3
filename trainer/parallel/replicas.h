/* replicas.h: a program's GPUs as data-parallel replicas, whose dense gradients are summed on
 * the devices. Each place of each trainer that takes part is a rank.
 *
 *   the shards hold the dense parameters:  join; then train, sum and read_gradient for each step
 *   resident, so the places hold them:     join, upload; then train, sum and update for each step
 *
 * A call that takes a place is made from that place's one thread, and all ranks make the same calls
 * in the same order. A collective that outlasts the deadline is STATUS_UNAVAILABLE. Any failure is
 * final, and reaches all places of the process: destroy the replicas and start anew.
 *
 * One rank alone does without NCCL, unless the job says `dense_sync: nccl`. */
#pragma once

#include "trainer/device/collective.h"
#include "trainer/graph/staged_step.h"

struct replicas;

enum {
    REPLICAS_VOTE_BITS = 5
};

struct replicas_options {
    /* NULL for this process alone. Otherwise, the GPUs of all cluster.trainers take part; each
     * trainer has as many places, and its own program_options.rank. */
    const struct communicator_id *id;
    bool resident;       /* The places hold the dense parameters and run train.dense_optimizer. */
    uint64_t first_step; /* Of the job, for the learning rate's schedule. */
    uint64_t deadline_ms;
    struct lookout lookout; /* Tells a slow rank from a dead one; may be zeroed. */
};

/* The same on every rank. */
struct replicas_totals {
    double weight; /* In `unit`. Across trainers it is summed as floats. */
    double unit;   /* That of every rank's gradients, as in weight_unit.h. */
    float scale;   /* Multiplies the step's summed gradients, those of rows too. 0 if no weight. */
    size_t collectives; /* How many the step took. */
    unsigned votes;     /* The bits that any trainer set. */
};

/* Trainer 0 makes an id, stays alive, and hands it to the others. It serves one replicas_create
 * in each trainer. */
MUST_USE enum status replicas_make_id(const struct compiled_program *program,
                                      struct communicator_id *id, struct error *err);

/* Both from one thread, before any place joins or after all have left. Neither waits for a peer. A
 * program has one set of replicas at a time, and must outlive it. */
MUST_USE enum status replicas_create(struct compiled_program *program,
                                     const struct replicas_options *options, struct replicas **out,
                                     struct error *err);
void replicas_destroy(struct replicas *replicas);
/* The ranks that NCCL joins; 0 if it is not used. Any thread. */
size_t replicas_nccl_ranks(const struct replicas *replicas);

/* Any thread. Calls that wait for a peer, now or later, fail with STATUS_CANCELLED and `reason`. A
 * worker that stops for a cause of its own must call this, or the others wait out the deadline. */
void replicas_abort(struct replicas *replicas, const char *reason);

/* Connects the ranks, then tests an all-reduce and a broadcast, and gives their time. A failure
 * names the rank, its device and likely remedies. */
MUST_USE enum status replicas_join(struct replicas *replicas, size_t place, double *test_seconds,
                                   struct error *err);

/* A place's last call, after a failure too. NCCL needs a machine's ranks to leave side by side. */
void replicas_leave(struct replicas *replicas, size_t place);

struct replica_input {
    struct staged_step *step; /* With no slices, the place takes part with a gradient of 0. */
    const float *dense;       /* NULL if the replicas are resident. */
    double weight;            /* Of the rows of all this trainer's places. */
};

/* Starts a step, and waits for neither the device nor a peer. What `input` points at must stay
 * unchanged until the step ends. */
MUST_USE enum status replicas_train(struct replicas *replicas, size_t place,
                                    const struct replica_input *input, struct error *err);
/* Ends it, with the sum of all ranks' dense gradients on the devices. The trainer's `votes` travel
 * with them. STATUS_DIVERGED if the place's loss is not finite. */
MUST_USE enum status replicas_sum(struct replicas *replicas, size_t place, unsigned votes,
                                  struct program_output *output, struct replicas_totals *totals,
                                  struct error *err);

/* Rank 0 only: the unscaled sum as gradient[dense_floats], valid until it trains again. */
MUST_USE enum status replicas_read_gradient(struct replicas *replicas, float **gradient,
                                            struct error *err);
/* Applies the sum to every replica, unless the step has no weight. Until then the model is that of
 * the step before. It waits for the device only if ranks own shares. */
MUST_USE enum status replicas_update(struct replicas *replicas, size_t place,
                                     const struct replicas_totals *totals, struct error *err);

/* The resident model is one row as optimizer.h lays it out, with dense_floats as its dim: the
 * parameters, then optimizer_state_floats of state. Only rank 0's `row` is used; others may be
 * NULL. While they are resident, program_input.dense is NULL, for program_predict too. */

/* Broadcasts rank 0's row. */
MUST_USE enum status replicas_upload(struct replicas *replicas, size_t place, const float *row,
                                     struct error *err);
/* STATUS_DIVERGED on rank 0 if the row is not finite. */
MUST_USE enum status replicas_download(struct replicas *replicas, size_t place, float *row,
                                       struct error *err);
