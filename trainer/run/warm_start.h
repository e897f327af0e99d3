/* warm_start.h: starts a job from a checkpoint of a model with other inputs, under init_from or
 * --resume, so that each weight keeps its meaning and a new input changes no score. The main
 * thread. */
#pragma once

#include "trainer/model/model_change.h"
#include "trainer/store/transfer.h"

/* STATUS_INVALID, naming the cause, if the job cannot start from this checkpoint. */
MUST_USE enum status warm_start_check(const struct job *job, const struct manifest *manifest,
                                      struct error *err);

/* Every rank, before it joins. Checks the checkpoint that the job will load: the newest in
 * `own_dir`, which may be NULL, or else init_from's. Decides the tables' first values by it, and
 * appends to the job's `settings`. */
MUST_USE enum status warm_start_prepare(struct setup *setup, struct store *store,
                                        const char *own_dir, struct buffer *settings,
                                        struct error *err);
/* Rank 0, after any load: rewrites the dense variables that are new or have moved, and empties
 * `change`, which is that of the loaded checkpoint or {0}. `first` has the model's first values. */
MUST_USE enum status warm_start_seed(struct model_change *change, struct transfer *transfer,
                                     const float *first, struct error *err);
