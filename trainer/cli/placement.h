/* placement.h: a trainer's rank, and the job's size, from the variables of whatever started it.
 * The main thread only. */
#pragma once

#include "trainer/job/job.h"

struct placement {
    uint64_t rank;
    const char *rank_variable; /* NULL if the environment places nothing; the rank is then 0. */
    const char *size_variable; /* NULL unless it has set cluster.trainers. */
};

/* For a trainer without --rank. Leaves alone a job that has no servers or asks for one trainer,
 * and sets cluster.trainers only where the job does not. */
MUST_USE enum status placement_read(struct job *job, struct placement *placement,
                                    struct error *err);
