/* restarts.h: ends a unit's restarts once they get the job no further.
 *
 * systemd's own limit counts starts in a span of time. It would miss a failure that takes long to
 * come, and give up on a server that is only away. So the unit's runs keep a count in its
 * RuntimeDirectory=, which lasts from one restart to the next. One thread at a time. */
#pragma once

#include "common/base/error.h"

#include <limits.h>
#include <stdint.h>

struct restart_record {
    uint64_t step;      /* Where the job last made progress. */
    uint64_t runs;      /* Since then, less those that only missed a peer. */
    uint64_t waited_ms; /* Since then, by those that did. */
    struct error cause; /* Of the last run's end. */
};

/* A zeroed one counts nothing. */
struct restarts {
    char path[PATH_MAX];
    uint64_t deadline_ms;
    struct restart_record record;
};

/* Counts this run at its start, so that a crash counts too. STATUS_INVALID, with the last cause, if
 * there have been enough. A run waits `deadline_ms` for a peer. */
MUST_USE enum status restarts_begin(struct restarts *restarts, const char *folder,
                                    uint64_t deadline_ms, struct error *err);
void restarts_note_step(struct restarts *restarts, uint64_t step);
void restarts_end(struct restarts *restarts, enum status status, const struct error *cause);
