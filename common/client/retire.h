/* retire.h: how rank 0 keeps the model that a run's first checkpoint replaces. */
#pragma once

#include "common/client/session.h"

/* Keeps the directory's model in its folder `previous`, unless a better one is there, and marks the
 * directory as replacing. The old checkpoints stay in force until a manifest is committed. */
MUST_USE enum status retire_model(struct session *session, struct error *err);
/* Before a job's first sweep: has each server that was away when the model was replaced keep its
 * share too. */
MUST_USE enum status retire_catch_up(struct session *session, struct error *err);
