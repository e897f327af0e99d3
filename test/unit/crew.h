/* thread_group.h: a small sync training job, run through replicas or by hand.
 *
 * Each rank has batches of its own sizes and a table of its own, which SGD updates on the host.
 * Rank r runs out of data 7 * r steps early. */
#pragma once

#include "common/base/thread.h"
#include "test/unit/sample.h"
#include "trainer/parallel/replicas.h"

enum {
    CREW_RANKS_MAX = 4,
    CREW_ROWS = 16,
    CREW_ROW_FLOATS_MAX = 1024
};

struct member {
    struct crew *crew;
    struct sample *sample;
    size_t rank;
    bool absent;         /* Never calls replicas_join. */
    size_t leaves_after; /* Stops calling after so many steps, unless 0. */

    struct thread thread;
    enum status status;
    struct error err;
    struct replicas_totals first; /* Of the first step. */
    float scores[CREW_ROWS];      /* After the last. */
};

struct crew {
    /* Settings, which may change until the run. */
    struct job job;
    struct replicas_options options;
    size_t ranks, steps;
    size_t trainer;                 /* Runs its share of the ranks, out of job.cluster.trainers. */
    float row[CREW_ROW_FLOATS_MAX]; /* The dense parameters and their state, before and after. */

    struct member members[CREW_RANKS_MAX];
    size_t dense_floats, row_floats;
    struct compiled_program *program;
    struct replicas *replicas;
    pthread_barrier_t updated;
};

/* For 50 resident steps on the CPU, with the default build strategy. */
struct crew *crew_create(size_t ranks, enum optimizer_type optimizer);
void crew_destroy(struct crew *crew);

MUST_USE enum status crew_compile(struct crew *crew, struct error *err);
/* Runs a thread for each place. Returns the first failure among them. */
MUST_USE enum status crew_run(struct crew *crew, struct error *err);
/* The same job with no replicas: gradients summed in rank order, and the shards' optimizer. */
void crew_run_by_hand(struct crew *crew);
