/* world.h: one simulated job: its files, and its servers and trainers, each of which is started
 * again when it ends. */
#pragma once

#include "test/simulation/network.h"
#include "trainer/job/job.h"

#include <limits.h>

enum {
    TRAINERS_MOST = 5,
    DEADLINE_MS = 1000,
    FAILOVER_MS = 250,
    PATIENCE_MS = 60000
};

struct shape {
    const char *mode;
    size_t trainers, servers;
    size_t further_trainers; /* The ranks after those stay down until a test lets them start. */
    int tags;                /* Ids in a row. With many, a server applies a step on its pool. */
    size_t later_trainers;   /* If not 0, all are killed after the faults, and so many go on. */
    size_t replicas;         /* If not 0, all servers run, each on a disk of its own. */
    const char *table;       /* The job's settings for its tables, if any. */
};

struct node {
    struct world *world;
    size_t index;
    struct thread thread;
    struct process process;
    _Atomic bool stop;
    bool is_done;
    bool stays_down; /* Once it has ended. */
    bool loses_disk; /* A server, likewise. */
    size_t disks;
};

struct world {
    uint64_t seed;
    struct shape shape;
    char root[PATH_MAX];
    unsigned listed; /* A bit for each server in the job file. */
    struct node ranks[TRAINERS_MOST], hosts[SIMULATED_SERVERS_MAX];
    struct process outsider; /* Of whatever is no trainer. */
    bool has_long_outages, is_over;
};

struct outcome {
    uint64_t step;
    double logloss;
};

/* Begins the schedule, and starts everything. */
void world_begin(struct world *world, struct shape shape, uint64_t seed);
/* Kills everything; and starts it again, with another count of trainers. */
void world_kill(struct world *world);
void world_restart(struct world *world, size_t trainers);
/* Writes the job file with these servers, and loads it. */
void world_list(struct world *world, unsigned listed);
void world_load_job(const struct world *world, uint64_t threads, struct job *job);
size_t world_rank_count(const struct world *world);
/* Whether all ranks are done, but for those that stay down. */
bool world_has_finished(const struct world *world);
/* Waits for the job to finish, and scores its model. */
struct outcome world_end(struct world *world);

/* The seeds to run: from `*first`, so many. */
uint64_t world_seeds(uint64_t usual_count, uint64_t *first);
