/* checkpoint_selector.h: which of a directory's checkpoints a command reads. One thread at a time.
 */
#pragma once

#include "common/client/session.h"

/* By default, the best if early stopping has named one, and else the latest that is whole. */
struct checkpoint_selector {
    enum {
        CHOOSE_DEFAULT,
        CHOOSE_BEST,
        CHOOSE_LATEST,
        CHOOSE_STEP
    } kind;
    uint64_t step;
};

/* Calls `use` with the chosen checkpoint, as session_try_checkpoints does: the latest gives way to
 * the one before it if it is damaged. STATUS_INVALID if there is none. */
MUST_USE enum status checkpoint_select(
    struct session *session, const char *dir, struct checkpoint_selector selector,
    enum status (*use)(void *context, const struct manifest *manifest, struct error *err),
    void *context, struct error *err);

/* The step that the newest manifest names as the best, or 0. STATUS_END if there is no manifest. */
MUST_USE enum status checkpoint_find_best(struct session *session, const char *dir, uint64_t *step,
                                          struct error *err);
