/* replica_rig.h: a small sync training job, run through replicas or by hand.
 *
 * Each rank has batches of its own sizes and a table of its own, which SGD updates on the host.
 * Rank r runs out of data 7 * r steps early. */
#pragma once

#include "common/base/thread.h"
#include "test/unit/sample.h"
#include "trainer/parallel/replicas.h"

enum {
    RIG_RANKS_MAX = 4,
    RIG_ROWS = 16,
    RIG_ROW_FLOATS_MAX = 1024
};

struct member {
    struct replica_rig *rig;
    struct sample *sample;
    size_t rank;
    bool absent;         /* Never calls replicas_join. */
    size_t leaves_after; /* Stops calling after so many steps, unless 0. */

    struct staged_step step;
    struct thread thread;
    enum status status;
    struct error err;
    struct replicas_totals first; /* Of the first step. */
    float scores[RIG_ROWS];       /* After the last. */
};

struct replica_rig {
    /* Settings, which may change until the run. */
    struct job job;
    struct replicas_options options;
    size_t ranks, steps;
    size_t trainer;                /* Runs its share of the ranks, out of job.cluster.trainers. */
    float row[RIG_ROW_FLOATS_MAX]; /* The dense parameters and their state, before and after. */

    struct member members[RIG_RANKS_MAX];
    size_t dense_floats, row_floats;
    struct compiled_program *program;
    struct replicas *replicas;
    pthread_barrier_t updated;
};

/* For 50 resident steps, with the default build strategy. A run needs gpus_assign first. */
struct replica_rig *replica_rig_create(size_t ranks, enum optimizer_type optimizer);
void replica_rig_destroy(struct replica_rig *rig);

MUST_USE enum status replica_rig_compile(struct replica_rig *rig, struct error *err);
/* Runs a thread for each place. Returns the first failure among them. */
MUST_USE enum status replica_rig_run(struct replica_rig *rig, struct error *err);
/* The same job with no replicas: gradients summed in rank order, and the shards' optimizer. */
void replica_rig_run_by_hand(struct replica_rig *rig);
