/* sync_step.h: a step of sync mode: the ranks' sends are staged, then summed and applied. */
#pragma once

#include "common/shard/shard_state.h"

/* These need the lock. The second lets go of it while it applies the step, if one is due. */
MUST_USE enum status sync_step_stage(struct shard *shard, const struct request *request,
                                     struct error *err);
void sync_step_apply_if_due(struct shard *shard);
