/* replicas.h: a program's GPUs as data-parallel replicas, whose dense gradients are summed on
 * the devices. Each place of each trainer that takes part is a rank.
 *
 *   the shards hold the dense parameters:  join, then train and reduce for each step
 *   resident, so the places hold them:     join, upload, then train and update for each step
 *
 * A call that takes a place is made from that place's thread, and all ranks make the same calls in
 * the same order. A collective that outlasts the deadline is STATUS_UNAVAILABLE. Any failure is
 * final, and reaches all places of the process: destroy the replicas and start anew. */
#pragma once

#include "trainer/device/collective.h"
#include "trainer/graph/compiled_program.h"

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
    double weight; /* Summed as floats, in `unit`. */
    double unit;   /* That of every rank's gradients, as in weight_unit.h. */
    size_t active; /* Ranks that had rows. At 0, all have run out of data. */
    float scale;   /* Multiplies the step's summed gradients, those of rows too. 0 if no weight. */
    size_t collectives; /* How many the step took. */
    unsigned votes;     /* The bits that any rank set. */
};

/* Trainer 0 makes an id, stays alive, and hands it to the others. It serves one replicas_create
 * in each trainer. */
MUST_USE enum status replicas_make_id(const struct compiled_program *program,
                                      struct communicator_id *id, struct error *err);

/* Both from one thread, while no place is running. Neither waits for a peer to call it. A program
 * has one set of replicas at a time, and must outlive it. */
MUST_USE enum status replicas_create(struct compiled_program *program,
                                     const struct replicas_options *options, struct replicas **out,
                                     struct error *err);
void replicas_destroy(struct replicas *replicas);

/* Any thread. Calls that wait for a peer, now or later, fail with STATUS_CANCELLED and `reason`. A
 * worker that stops for a cause of its own must call this, or the others wait out the deadline. */
void replicas_abort(struct replicas *replicas, const char *reason);

/* Connects the ranks, then tests an all-reduce and a broadcast, and gives their time. A failure
 * names the rank, its device and likely remedies. */
MUST_USE enum status replicas_join(struct replicas *replicas, size_t place, double *test_seconds,
                                   struct error *err);

/* A place's last call, after a failure too. NCCL needs a machine's ranks to leave side by side. */
void replicas_leave(struct replicas *replicas, size_t place);

/* Sets the bits that travel with the gradient of the place's next replicas_train. */
void replicas_vote(struct replicas *replicas, size_t place, unsigned votes);

/* Starts a step, and waits for neither the device nor a peer. The call that ends the step fills in
 * `output`, less the dense gradient, which stays on the device. If the batch is NULL or has no
 * rows, the place takes part with zero weight, and `output` is zeroed. What `input` points at must
 * stay unchanged until the step ends. */
MUST_USE enum status replicas_train(struct replicas *replicas, size_t place,
                                    const struct program_input *input,
                                    struct program_output *output, struct error *err);

/* One of these two ends each step. STATUS_DIVERGED if the place's loss is not finite. */

/* Gives rank 0 the unscaled sum as gradient[dense_floats], valid until it trains again; the other
 * ranks get NULL. */
MUST_USE enum status replicas_reduce(struct replicas *replicas, size_t place,
                                     const float **gradient, struct replicas_totals *totals,
                                     struct error *err);
/* Applies the sum to every replica, unless the step has no weight. */
MUST_USE enum status replicas_update(struct replicas *replicas, size_t place,
                                     struct replicas_totals *totals, struct error *err);

/* The resident model is one row as optimizer.h lays it out, with dense_floats as its dim: the
 * parameters, then optimizer_state_floats of state. Only rank 0's `row` is used; others may be
 * NULL. While they are resident, program_input.dense is NULL, for program_predict too. */

/* Broadcasts rank 0's row. */
MUST_USE enum status replicas_upload(struct replicas *replicas, size_t place, const float *row,
                                     struct error *err);
/* STATUS_DIVERGED on rank 0 if the row is not finite. */
MUST_USE enum status replicas_download(struct replicas *replicas, size_t place, float *row,
                                       struct error *err);
