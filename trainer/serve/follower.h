/* follower.h: decides which checkpoint is to be served, and when to look again. It polls, since
 * neither servers nor network file systems tell of new files. One thread at a time. */
#pragma once

#include "trainer/serve/model_version.h"

/* Starts as {0}, with these set: the source's job and its choice of remote rows, and the three
 * after it. It must then stay in place. */
struct follower {
    struct model_source source;
    struct checkpoint_selector selector;
    bool is_pinned;
    const _Atomic bool *stop; /* It may be changed between calls. */

    uint64_t pause_ms;    /* Until the next look. */
    uint64_t failures;    /* Of tries to update the model. */
    struct error trouble; /* Why the last try failed; empty if it did not. */

    bool is_connected;
    uint64_t seen; /* A hash of the directory at the last try. */
    uint64_t last_glance_ms, backoff_ms, retry_due_ms;
    uint64_t awaited_run;
};

/* Loads the checkpoint that `predict` would. Call follower_fini whatever the result, after the last
 * version's. */
MUST_USE enum status follower_start(struct follower *follower, struct model_version *first,
                                    struct error *err);
void follower_fini(struct follower *follower);

/* Looks once. True if it has loaded a version to serve in place of `current`, which must have no
 * patches. It logs a failure itself. */
bool follower_look(struct follower *follower, const struct model_version *current,
                   struct model_version *next);
/* Counts and logs a failure, and puts off the next try. */
void follower_note_failure(struct follower *follower, const struct model_version *current,
                           uint64_t took_ms, const struct error *cause);
