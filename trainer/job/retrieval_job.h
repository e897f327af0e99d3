/* retrieval_job.h: the keys of a job with no label, whose rows each match a query with an item. */
#pragma once

#include "trainer/job/job.h"

static inline bool job_is_retrieval(const struct job *job)
{
    return job->model.item.count > 0;
}

/* For job_load. Gives a retrieval job its defaults and no label, and refuses the keys that belong
 * to the other kind of job. */
MUST_USE enum status retrieval_job_resolve(struct job *job, struct error *err);
