#include "trainer/data/infer/defaults.h"

#include "trainer/job/stored.h"
#include "trainer/job/workers.h"

#include <inttypes.h>

enum status defaults_decide(struct job *job, struct error *err)
{
    TRY(job_decide(job, "train.batch_size", err, "%" PRIu64, job->train.batch_size));
    return job_decide(job, "train.virtual_workers", err, "%zu",
                      workers_for_batch(job->train.batch_size));
}
