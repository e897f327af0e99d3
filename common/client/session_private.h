/* session_private.h: what session.c lends to the session's other files. */
#pragma once

#include "common/client/session.h"

/* Between the lines that tell of a long wait. */
enum {
    NOTICE_INTERVAL_MS = 10000
};

/* Asks every server, and sums up. `agreed` says whether all run in one generation. */
MUST_USE enum status session_survey(struct session *session, struct message *sum, bool *agreed,
                                    struct error *err);
MUST_USE enum status session_fail_stale(struct error *err);
