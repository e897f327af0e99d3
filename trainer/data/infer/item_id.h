/* item_id.h: decides model.item_id. One thread. */
#pragma once

#include "trainer/job/job.h"

/* Takes the column of model.item that has the most distinct values in the first training rows, and
 * among equals the first. Unless it `may_read` rows, it takes the first. */
MUST_USE enum status item_id_decide(struct job *job, bool may_read, struct error *err);
