/* sync_worker.h: the parts of a sync step on CPUs. Each kind of trainer puts them in its own order.
 *
 * A step is one slice from each virtual worker. A thread computes a run of the trainer's slices,
 * and owns a part of the partitions: it finds their distinct ids, fetches their rows, and sums
 * their gradients. Sums follow tree_sum.h, so no bit depends on the threads or the trainers.
 *
 * A function that takes a `thread` is called by all threads, and a barrier must come between it and
 * the next. Those that take only the pool are such a barrier's action. */
#pragma once

#include "trainer/run/workers/device_worker.h"
#include "trainer/run/workers/read_ahead.h"

/* The trainer's slices, cut into whole subtrees. One trainer alone has just the root. */
struct subtree {
    size_t first, count;  /* Among the trainer's slices. */
    struct transfer sums; /* Its `rows` are this step's, for all parts. */
    double weight, unit;  /* As in a send. */
    struct buffer ids, values;
};

struct sync_state {
    uint64_t step;
    uint64_t position; /* Of this step's slices. */
    bool has_step;     /* False once the data has ended. */
    struct subtree *subtrees;
    size_t subtree_count;

    struct transfer barrier;

    struct slice *slices; /* This step's. */
    struct read_ahead ahead;
    struct part *parts;
    float *dense;
};

/* How many sends a trainer of this job may make in a step. */
size_t sync_senders(const struct job *job);
/* For struct mode. The pool's `shared` is a sync_state. */
MUST_USE enum status sync_init(struct worker_pool *pool, bool writes_rows, struct error *err);
void sync_fini(struct worker_pool *pool);

/* A barrier at which a thread reads ahead rather than wait. */
MUST_USE enum status sync_barrier(struct worker_pool *pool, size_t thread,
                                  enum status (*action)(void *pool, struct error *err),
                                  struct error *err);
/* Reads what is left of the next step's slices. It comes after this step's sync_plan. */
MUST_USE enum status sync_read(struct worker_pool *pool, size_t thread, struct error *err);
/* Makes them this step's. */
MUST_USE enum status sync_turn(void *pool, struct error *err);
/* Finds the part's distinct ids. sync_fetch may follow with no barrier. */
MUST_USE enum status sync_index(struct worker_pool *pool, size_t thread, struct error *err);
/* Asks for their rows, which the servers give once they have applied the step before. */
MUST_USE enum status sync_fetch(struct worker_pool *pool, size_t thread, struct error *err);
MUST_USE enum status sync_await_rows(struct worker_pool *pool, size_t thread, struct error *err);
/* Lays out each subtree's rows, and weighs them. */
MUST_USE enum status sync_plan(void *pool, struct error *err);
/* Forward and backward. Afterwards the subtrees have their ids. */
MUST_USE enum status sync_compute(struct worker_pool *pool, size_t thread, struct error *err);
/* Fills in the part's values in a subtree's rows, and returns that part of them. */
const struct rows *sync_sum(struct worker_pool *pool, size_t thread, size_t subtree);
/* For embedded tables, these take the place of the fetch, and of sync_sum and its send. */
MUST_USE enum status sync_read_own(struct worker_pool *pool, size_t thread, struct error *err);
MUST_USE enum status sync_write_own(struct worker_pool *pool, size_t thread, struct error *err);
/* The request that carries a subtree's rows. */
struct send_request sync_send_of(const struct worker_pool *pool, size_t subtree);
