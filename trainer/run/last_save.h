/* last_save.h: saving a job that is about to stop. The main thread of any rank. */
#pragma once

#include "trainer/run/trainer_private.h"

/* After a signal: winds the workers down, and has the job saved. It always fails. */
MUST_USE enum status last_save_on_signal(struct trainer *trainer, struct worker_pool *pool,
                                         struct error *err);
/* Once the workers have ended, and the run is about to end in `failure`: has the job saved, if its
 * tables are whole and hold steps that no checkpoint has. It warns if that fails. */
void last_save_before_failing(struct trainer *trainer, enum status failure);
/* Rank 0, when a server is stopping. The job is saved and stays held, so no update comes after the
 * checkpoint. STATUS_STALE once the server is back. `pool` is NULL if no workers run. */
MUST_USE enum status last_save_park(struct trainer *trainer, struct worker_pool *pool,
                                    struct error *err);
