/* retire.h: what rank 0 does just before a run's first checkpoint replaces another run's. */
#pragma once

#include "common/client/session.h"

/* Keeps the directory's model in its folder `previous`, unless a better one is there, and marks the
 * directory as replacing. The old checkpoints stay in force until a manifest is committed. */
MUST_USE enum status retire_model(struct session *session, struct error *err);
