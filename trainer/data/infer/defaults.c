#include "trainer/data/infer/defaults.h"

#include "trainer/job/stored.h"

#include <inttypes.h>

enum status defaults_decide(struct job *job, struct error *err)
{
    return job_decide(job, "train.batch_size", err, "%" PRIu64, job->train.batch_size);
}
