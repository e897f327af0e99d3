/* trainer.h: one rank of a training job, from its settings to its summary.
 *
 * The steps are initialize, init trainer env, init other env, run and finalize. With no servers
 * the rank is a MultiTrainer, and with servers a DistMultiTrainer: see trainer_ops.h. */
#pragma once

#include "trainer/job/job.h"
#include "trainer/report/progress_view.h"
#include "trainer/report/results.h"

struct trainer_options {
    size_t rank;
    size_t cores; /* Threads, where the job does not say. */
    bool fresh, resume, json;
    bool is_quiet;            /* Another rank writes the notices to the same stderr. */
    const _Atomic bool *stop; /* Once true, the job is saved and the run ends as cancelled. */
    void (*on_ready)(void);   /* Called once the settings and data are checked. May be NULL. */
    struct progress_figures *progress; /* If not NULL, the caller shows what is left there. */
};

/* The main thread only. Events go to stdout on the way; the summary is the caller's to print. */
MUST_USE enum status trainer_train(const struct job *job, const struct trainer_options *options,
                                   struct summary *summary, struct error *err);
