/* resume.h: what a trainer makes of the checkpoints that it finds. The main thread only. */
#pragma once

#include "trainer/run/trainer_private.h"

/* Before joining: reads the newest checkpoint, and sets `threads`, `settings` and `was_finished`.
 * STATUS_INVALID if the job has changed, and the user has not said what to do. */
MUST_USE enum status resume_look_back(struct trainer *trainer, struct error *err);
struct session_hooks resume_hooks(struct trainer *trainer);
/* Rank 0 of a job that `was_finished`. A crash may have cut its last save short, and left servers
 * and other ranks waiting; this joins them, if it can, and tidies up. */
void resume_seal(struct trainer *trainer);
