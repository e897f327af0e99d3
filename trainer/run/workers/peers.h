/* peers.h: what the servers tell a trainer about the others in its communicator. NCCL cannot tell
 * a slow rank from a dead one, but the servers hear every trainer's heartbeats. */
#pragma once

#include "trainer/device/collective.h"
#include "trainer/run/workers/device_worker.h"

struct peers {
    struct worker_pool *pool;
    pthread_mutex_t lock; /* Guards the rest. */
    struct transfer asking;
    uint64_t step;
    bool has_asked; /* Whether this step's fetch barrier has gone out. */
};

/* peers_fini follows, whatever the result. */
MUST_USE enum status peers_init(struct peers *peers, struct worker_pool *pool, struct error *err);
void peers_fini(struct peers *peers);

/* The main thread. Rank 0 leaves a new id with the servers, and the others wait for it there. From
 * then on, the servers roll the job back when a trainer restarts. */
MUST_USE enum status peers_share_id(struct peers *peers, struct communicator_id *id,
                                    struct error *err);

/* While no place is in a collective. */
void peers_enter_step(struct peers *peers, uint64_t step);
/* A lookout, whose context is the peers. */
MUST_USE enum status peers_look(void *context, bool has_arrived, struct error *err);
/* Any thread, after a collective that began at `since_ms` has failed with `status`. NCCL may notice
 * a dead trainer at once, which still has a deadline to come back in. Returns the servers' verdict
 * if they reach one by then, and otherwise `status`. */
MUST_USE enum status peers_explain(struct peers *peers, uint64_t since_ms, enum status status,
                                   struct error *err);
