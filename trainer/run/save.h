/* save.h: a trainer's saves, and what it says of them. Rank 0's main thread. */
#pragma once

#include "common/client/session_save.h"
#include "trainer/run/trainer_private.h"

/* It cannot be interrupted. */
MUST_USE enum status save_now(struct trainer *trainer, enum save_reason reason, struct error *err);
/* For a job that is about to end in `failure`. */
enum save_reason save_reason_for(enum status failure);
/* Turns a save's failure into a warning, if training can go on. */
MUST_USE enum status save_tolerate(enum status saved, struct error *err);
/* After a signal: STATUS_CANCELLED if `is_saved`, else STATUS_IO with the cause in `err`. */
MUST_USE enum status save_fail_interrupted(bool is_saved, struct error *err);
