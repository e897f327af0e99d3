/* resident.h: dense parameters that live on the GPUs, and when the shards get them back.
 *
 * The shards' dense blocks are out of date, except after a step that publishes them. The job must
 * be saved or evaluated at no other. A step publishes if the job may be held after it, and if it is
 * the last. Servers take the blocks in with a step, so a save that they did not foresee waits for
 * one. Embedded tables take them at any time, so there it does not. */
#pragma once

#include "trainer/run/workers/dense_row.h"
#include "trainer/run/workers/places.h"

struct resident {
    struct worker_pool *pool;
    struct places *places;
    struct dense_row row; /* Rank 0 only. */

    /* It makes a step's decision and the supervisor's next hold see each other. */
    pthread_mutex_t lock;
    /* Rank 0: the shards hold the whole model from this step on, as far as steps are decided. */
    uint64_t whole_step;
    uint64_t step; /* Embedded: that of the GPUs' model. */
};

/* Whether the job's dense parameters live on the GPUs in sync mode. */
bool resident_is_chosen(const struct job *job);

/* Rank 0 fetches the row, for `places` to start with. resident_fini follows, whatever the result,
 * while the places still run: it gives embedded tables what they lack, if it can. */
MUST_USE enum status resident_init(struct resident *resident, struct worker_pool *pool,
                                   struct places *places, struct error *err);
void resident_fini(struct resident *resident);

/* On servers. Rank 0 says whether the step after `step` steps must publish. Then all ranks update
 * the model, before that step's barrier. */
bool resident_must_publish(struct resident *resident, uint64_t step);
MUST_USE enum status resident_update_on_servers(struct resident *resident, uint64_t step,
                                                bool publishes, struct error *err);
/* For a job that turns out to have no step after these. */
void resident_note_whole(struct resident *resident, uint64_t step);

/* Embedded: updates the model, once the step is claimed and before it ends. */
MUST_USE enum status resident_update_embedded(struct resident *resident, bool is_last,
                                              struct error *err);

/* As worker_pool_await_model. */
MUST_USE enum status resident_await(struct resident *resident, struct error *err);
