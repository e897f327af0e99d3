/* session_synchronize.h: how a rank comes to agree with the servers on where the job stands:
 * rank 0 loads a new generation if need be, and each rank takes up the one that runs. */
#pragma once

#include "common/client/session.h"

/* Waits until the job runs on every server in one generation. If it does not, rank 0 makes it:
 * from the newest checkpoint that loads, else from `init_from`, else from nothing. Call it again
 * after any STATUS_STALE. STATUS_END if the job has finished. */
MUST_USE enum status session_synchronize(struct session *session, struct error *err);
