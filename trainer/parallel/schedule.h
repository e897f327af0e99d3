/* schedule.h: the collectives that a build strategy asks for. Read-only once made; any thread. */
#pragma once

#include "trainer/device/collective.h"
#include "trainer/graph/model.h"

/* Lists of struct collective. The last two are empty unless ranks own shares of a resident model.
 */
struct schedule {
    struct buffer sum;              /* Of the gradient, and of its tail, which every rank gets. */
    struct buffer share_parameters; /* After an update. */
    struct buffer share_state;      /* Before a download. */
};

/* schedule_fini is safe after a failure too. */
MUST_USE enum status schedule_init(struct schedule *schedule, const struct job_train *train,
                                   const struct model_parameters *parameters, size_t ranks,
                                   bool resident, struct error *err);
void schedule_fini(struct schedule *schedule);

/* The parameters that `rank` owns under REDUCE_TO_OWNER. */
struct span schedule_share(size_t dense_floats, size_t ranks, size_t rank);
