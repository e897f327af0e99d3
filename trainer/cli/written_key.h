/* written_key.h: how --fresh knows its own run before it knows its own settings. */
#pragma once

#include "trainer/job/job.h"

/* Sets job->written_key from the job as its user wrote it, and the sizes of its training files.
 * Call it before anything is inferred, inherited or decided. */
MUST_USE enum status written_key_set(struct job *job, struct error *err);
