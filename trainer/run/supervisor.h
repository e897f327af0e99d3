/* supervisor.h: what a trainer's main thread does while its workers train. Rank 0 saves and
 * evaluates on the way, and the others wait. */
#pragma once

#include "trainer/run/trainer_private.h"

/* Why the workers have stopped. After all but the first two, synchronize and start them anew. */
enum outcome {
    OUTCOME_FINISHED,     /* The job is over. */
    OUTCOME_ALL_COMPLETE, /* For rank 0: no rank has more to train, or the job stops early. */
    OUTCOME_NEXT_EPOCH,
    OUTCOME_NEXT_ROUND,     /* Under data.watch. */
    OUTCOME_REGROUP,        /* For rank 0: a trainer has come or gone. */
    OUTCOME_SERVER_IS_BACK, /* The job was saved for it, so the load that follows loses nothing. */
    OUTCOME_ROLLED_BACK
};

/* Like any request, it may fail with STATUS_STALE or STATUS_END, as the servers say. */
MUST_USE enum status supervise(struct trainer *trainer, struct worker_pool *pool,
                               enum outcome *outcome, struct error *err);
