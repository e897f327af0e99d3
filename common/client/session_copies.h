/* session_copies.h: how rank 0 keeps each share of a checkpoint on several disks, and has the
 * servers load from wherever a copy is. The rows go from server to server. */
#pragma once

#include "common/client/session.h"

/* As session_load, from a checkpoint in `dir`. `marks` may be empty. */
MUST_USE enum status session_load_checkpoint(struct session *session, const char *dir,
                                             const struct manifest *manifest, uint64_t step,
                                             struct bytes marks, struct error *err);

/* The disks that should hold each share. */
size_t session_copies_wanted(const struct session *session);
/* The newest checkpoint up to `newest_step` that has all its copies, which is not to be pruned. 0
 * if there is none, or only one server. */
MUST_USE enum status session_find_copied(struct session *session, const char *dir,
                                         uint64_t newest_step, uint64_t *step, struct error *err);

/* In the rest, a copy that cannot be made is a warning, and no failure. */

/* For a save that is written but not yet committed. STATUS_IO if a share has gone meanwhile. */
MUST_USE enum status session_copy_save(struct session *session, const struct manifest *manifest,
                                       bool *is_complete, struct error *err);
/* Restores the missing and damaged copies of a checkpoint in the job's directory. */
MUST_USE enum status session_restore_checkpoint(struct session *session,
                                                const struct manifest *manifest, struct error *err);
/* The same for all that the job keeps, from `newest` back, and for those in `previous`. */
MUST_USE enum status session_restore_all(struct session *session, const struct manifest *newest,
                                         struct error *err);
