/* defaults.h: decides what a job leaves unset, from the job and its data and never from the
 * machine. stored_settings.c lists the keys that later runs then read from the checkpoint. */
#pragma once

#include "trainer/job/job.h"

#include <stdatomic.h>

/* Whether defaults_decide needs training rows. */
bool defaults_need_rows(const struct job *job);

/* Call it once the roles are known, and the checkpoints have given what they have. It sets each
 * key that is still unset and has no fixed default, and logs it. If the model `is_new`, training
 * rows that all have one class of a label, or all lack it, are STATUS_INVALID. */
MUST_USE enum status defaults_decide(struct job *job, bool is_new, const atomic_bool *stop,
                                     struct error *err);
