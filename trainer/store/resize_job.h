/* resize_job.h: moves a running job to other servers. The caller is none of the job's ranks: it
 * leaves its list with the servers, where rank 0 finds it, and reads from their placement how far
 * that has come. */
#pragma once

#include "trainer/job/job.h"

/* Returns once the job is on the servers that `job` lists, with a count of those that answer. After
 * STATUS_INVALID the job is as it was. */
MUST_USE enum status resize_job(const struct job *job, const _Atomic bool *stop, size_t *servers,
                                struct error *err);
