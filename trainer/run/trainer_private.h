/* trainer_private.h: the state of one rank, which the files of this folder share. */
#pragma once

#include "common/base/activity.h"
#include "trainer/eval/peaks.h"
#include "trainer/report/tensorboard.h"
#include "trainer/run/rounds.h"
#include "trainer/run/trainer.h"
#include "trainer/run/trainer_ops.h"
#include "trainer/run/warm_start.h"
#include "trainer/run/workers/worker_pool.h"

enum {
    THREADS_PER_SLICE = 2, /* One computes, and one reads the next. */
    POLL_MS = 50,
    /* How long a trainer that is leaving waits for a server's state. */
    LAST_LOOK_MS = 2000
};

struct trainer {
    const struct trainer_ops *ops;
    const struct job *job;
    const struct trainer_options *options;
    struct summary *summary;
    struct setup setup;
    struct model_change warm_start; /* From a plan to its seed. */
    struct dataset *train, *eval;
    struct rounds rounds; /* Under data.watch. */
    struct store store;
    const char *dir; /* Of the checkpoints, as the shards know it; NULL if there are none. */
    size_t threads;
    bool is_elastic;           /* Other trainers may come and go. */
    struct workers told_share; /* The last that the log has told of, or implied. */
    struct buffer settings;
    char changed_file[256]; /* "FILE has changed; ", if a training file has since the checkpoint. */
    struct compiled_program *program;
    struct progress progress;
    struct tensorboard log;
    uint64_t save_due_ms, log_due_ms;
    struct compiled_program *eval_program; /* NULL until it is needed. */
    struct evaluation best;
    struct peaks peaks;
    uint64_t shown_shares, shown_subjects; /* Hashes of the last skew report that was logged. */
    bool stops_early;
    bool has_parted;   /* Its last save has been tried. */
    bool is_parked;    /* The job is saved and held, for a server that is stopping. */
    bool was_finished; /* A checkpoint shows that there is nothing left to train. */
};

/* Fails if a signal has come, or a worker has failed. `pool` is NULL if none runs. */
static inline enum status check_workers(const struct trainer *trainer,
                                        const struct worker_pool *pool, struct error *err)
{
    if (*trainer->options->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    return pool == NULL ? STATUS_OK : thread_group_failure(&pool->group, err);
}

/* Whether a new generation is only the next epoch, or the next round. */
static inline bool has_advanced(const struct session *session, const struct job_state *state)
{
    return state->phase == PHASE_RUNNING && state->epochs > session->epochs;
}
