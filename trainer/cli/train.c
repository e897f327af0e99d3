#include "common/base/activity.h"
#include "common/base/log.h"
#include "trainer/cli/launcher.h"
#include "trainer/cli/subcommands.h"
#include "trainer/run/trainer.h"

#include <stdio.h>

static void note_checked(void)
{
    activity_set_phase(ACTIVITY_JOINING);
}

enum status command_train(struct invocation *invocation, struct error *err)
{
    struct job *job = &invocation->job;
    struct found_rank found;
    TRY(launcher_find_rank(job, invocation->rank, &found, err));
    uint64_t rank = found.rank;
    const char *rank_origin = found.rank_variable;
    if (job->cluster.trainers > 1 || rank > 0) {
        char name[32];
        snprintf(name, sizeof name, "trainer[%zu]", (size_t)rank);
        log_open(name);
        if (rank_origin != NULL) {
            log_info("rank %zu from %s, of %zu trainers from %s", (size_t)rank, rank_origin,
                     (size_t)job->cluster.trainers,
                     found.size_variable != NULL ? found.size_variable : "cluster.trainers");
        }
    } else {
        keep_nccl_on_loopback(job);
    }
    keep_nccl_off_stdout(job);
    struct trainer_options options = {.rank = rank,
                                      .cores = cpu_count(),
                                      .fresh = invocation->fresh,
                                      .resume = invocation->resume,
                                      .json = invocation->json,
                                      .stop = invocation->stop,
                                      .on_ready = note_checked};
    struct summary summary;
    enum status status = trainer_train(job, &options, &summary, err);
    if (status == STATUS_OK) {
        report_training(invocation->json, &summary);
    }
    evaluation_fini(&summary.evaluation);
    /* Only rank 0 saves, so another has stopped cleanly even if nobody was there to ask. */
    if (rank != 0 && *invocation->stop && status_exit_code(status) == 1) {
        return STATUS_CANCELLED;
    }
    return status;
}
