/* launcher.h: a trainer's rank, and the job's size, from the variables of whatever started it.
 * The main thread only. */
#pragma once

#include "trainer/job/job.h"

struct found_rank {
    uint64_t rank;
    const char *rank_variable; /* Or "--rank". NULL if nothing places it; the rank is then 0. */
    const char *size_variable; /* NULL unless it has set cluster.trainers. */
};

/* From the value of --rank, or if that is NULL, from the variables. Those leave alone a job that
 * has no servers or asks for one trainer, and set cluster.trainers only where the job does not. A
 * second call gives the same. */
MUST_USE enum status launcher_find_rank(struct job *job, const char *rank_flag,
                                        struct found_rank *found, struct error *err);
