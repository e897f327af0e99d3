/* trainer_private.h: the inside of a trainer. trainer.c has its steps, resume.c what it makes of
 * checkpoints, validation.c its evaluations, and supervisor.c what its main thread does while the
 * workers train. */
#pragma once

#include "common/base/activity.h"
#include "trainer/report/tensorboard.h"
#include "trainer/run/rounds.h"
#include "trainer/run/trainer.h"
#include "trainer/run/warm_start.h"
#include "trainer/run/workers/device_worker.h"

enum {
    /* How long a trainer that is leaving waits for a server's state. */
    LAST_LOOK_MS = 2000
};

struct trainer {
    const struct job *job;
    const struct trainer_options *options;
    struct summary *summary;
    struct setup setup;
    struct warm_start warm_start;
    struct dataset *train, *eval;
    struct rounds rounds; /* Under data.watch. */
    struct store store;
    const char *dir; /* Of the checkpoints, as the shards know it; NULL if there are none. */
    size_t threads;
    struct buffer settings;
    char changed_file[256]; /* "FILE has changed; ", if a training file has since the checkpoint. */
    struct compiled_program *program;
    struct progress progress;
    struct event_log log;
    uint64_t save_due_ms, log_due_ms;
    struct compiled_program *eval_program; /* NULL until it is needed. */
    struct evaluation best;
    bool stops_early;
    bool has_parted;   /* Its last save has been tried. */
    bool is_parked;    /* The job is saved and held, for a server that is stopping. */
    bool was_finished; /* A checkpoint shows that there is nothing left to train. */
};

/* resume.c */

/* Before joining: reads the newest checkpoint, and sets `threads`, `settings` and `was_finished`.
 * STATUS_INVALID if the job has changed, and the user has not said what to do. */
MUST_USE enum status resume_look_back(struct trainer *trainer, struct error *err);
struct session_hooks resume_hooks(struct trainer *trainer);
/* Rank 0 of a job that `was_finished`. A crash may have cut its last save short, and left servers
 * and other ranks waiting; this joins them, if it can, and tidies up. */
void resume_seal(struct trainer *trainer);

/* validation.c: rank 0 only, while no updates are applied. */

/* Evaluates the model at `step`, unless that has been done. May save, and may set `stops_early`. */
MUST_USE enum status validation_run(struct trainer *trainer, uint64_t step, struct error *err);
/* Both leave in the summary the evaluation of the model that `trainer eval` would pick. The second
 * loads it anew, and needs no running job. */
MUST_USE enum status validation_sum_up(struct trainer *trainer, struct error *err);
MUST_USE enum status validation_run_saved(struct trainer *trainer, struct error *err);

/* supervisor.c */

/* Rank 0 saves and evaluates on the way, and returns STATUS_OK once all ranks have completed or
 * the job stops early. The others return STATUS_END once the job has finished, and STATUS_AGAIN
 * when it goes on to another epoch. After that or STATUS_STALE, settle and begin another pool. */
MUST_USE enum status supervise(struct trainer *trainer, struct worker_pool *pool,
                               struct error *err);
/* Rank 0. It cannot be interrupted. */
MUST_USE enum status supervisor_save(struct trainer *trainer, enum save_reason reason,
                                     struct error *err);
/* Once the workers have ended, and the run is about to end in `failure`: has the job saved, if its
 * tables are whole and hold steps that no checkpoint has. It warns if that fails. */
void supervisor_save_before_failing(struct trainer *trainer, enum status failure);
/* The session's `park` hook. */
MUST_USE enum status supervisor_park(void *trainer, struct error *err);
/* Turns a save's failure into a warning, if training can go on. */
MUST_USE enum status supervisor_tolerate(enum status saved, struct error *err);
/* After a signal: STATUS_CANCELLED if `is_saved`, else STATUS_IO with the cause in `err`. */
MUST_USE enum status supervisor_fail_interrupted(bool is_saved, struct error *err);
