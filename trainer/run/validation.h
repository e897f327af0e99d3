/* validation.h: rank 0's evaluations, and early stopping. What they have shown is part of each
 * checkpoint, so a job that rolls back stops at the same step as one that does not. The main
 * thread, while no updates are applied. */
#pragma once

#include "trainer/run/trainer_private.h"

/* Evaluates the model at `step`, unless that has been done. May save, and may set `stops_early`. */
MUST_USE enum status validation_run(struct trainer *trainer, uint64_t step, struct error *err);
/* For workers_pause_for_peaks, at each pause. What it finds is logged, and is no
 * event, nor part of a checkpoint. */
MUST_USE enum status validation_note_peaks(struct trainer *trainer, uint64_t epochs,
                                           struct error *err);
/* Both leave in the summary the evaluation of the model that `trainer eval` would pick. The second
 * loads it anew, and needs no running job. */
MUST_USE enum status validation_sum_up(struct trainer *trainer, struct error *err);
MUST_USE enum status validation_run_saved(struct trainer *trainer, struct error *err);
