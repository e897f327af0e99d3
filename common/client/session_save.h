/* session_save.h: a save, as rank 0 leads it: hold the job, cut every server at the same marks,
 * copy each share to another disk, commit one manifest to all, sweep. The workers take no part;
 * their sends wait during the hold. */
#pragma once

#include "common/client/session.h"

struct saved {
    uint64_t step, bytes;
    bool is_new; /* False if nothing had changed since the last save. */
};

enum save_reason {
    REASON_ON_THE_WAY, /* Training goes on meanwhile. */
    REASON_FINISHED,
    /* The rest are last saves, which do without a rank that is away. */
    REASON_SERVER_STOPS,
    REASON_INTERRUPTED,
    REASON_FAILURE,
    REASON_BAD_INPUT,
};

/* A run's first save replaces any other run's checkpoints in the directory. After a failure, the
 * earlier checkpoints are whole. */
MUST_USE enum status session_save(struct session *session, enum save_reason reason,
                                  struct saved *saved, struct error *err);
/* Whether a save that ended so has failed, but left the job running. */
bool session_can_retry_save(enum status status);
/* The step at which the next evaluation is due, or HOLD_NEVER. */
uint64_t session_next_evaluation(const struct session *session);
/* For a job that a checkpoint shows to have finished: does what a crash may have left undone of
 * its last save. It needs a join, and no load. */
MUST_USE enum status session_seal(struct session *session, const struct manifest *manifest,
                                  struct error *err);
/* Lets the job run on from `step`, until a save or an evaluation is due. */
MUST_USE enum status session_release(struct session *session, uint64_t step, struct error *err);
