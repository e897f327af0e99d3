/* store.h: where a job's parameters live: in this process, or on its servers. */
#pragma once

#include "common/client/session.h"
#include "common/table/dense.h"
#include "trainer/job/job.h"

/* The job's parameters as tables: one for each table of features, then the blocks of the
 * dense variables, then those of the running statistics, if the model has any. */
struct parameters {
    struct schema schema;
    struct schema stored; /* The same array, with the counts for admission after them. */
    size_t sparse_tables;
    struct dense_layout dense[2]; /* For the tables after the sparse ones. */
    size_t dense_floats;          /* Of the model's flat array. */
};

struct store {
    const struct parameters *parameters;
    bool is_remote;
    bool is_bf16;     /* Weights for training, and gradients, are rounded on their way. */
    bool lacks_dense; /* The newest dense parameters are on GPUs, so nothing may be saved. */
    struct link *link;
    struct session session; /* The main thread's. */
};

/* Joins nothing yet. store_close is safe after a failure, and on a zeroed store. */
MUST_USE enum status store_open(struct store *store, const struct job *job,
                                const struct parameters *parameters, struct error *err);
void store_close(struct store *store);
/* Whether the job's secret file, if it names one, can be used. store_open checks it too. */
MUST_USE enum status store_check_secret(const struct job *job, struct error *err);

/* Whether the job's partitions may have replicas, and move. */
bool store_has_placement(const struct job *job);
/* Whether the job can be trained with its cluster.replicas. Its model opens on any servers. */
MUST_USE enum status store_check_replicas(const struct job *job, struct error *err);

/* A checkpoint path of the job, as the shards must be told it. NULL if it was not given. */
const char *store_path(const struct store *store, const struct conf_path *path);
