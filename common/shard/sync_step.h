/* sync_step.h: a step of sync mode: the ranks' sends are staged, then summed and applied. */
#pragma once

#include "common/shard/shard_state.h"

/* These need the lock. The second lets go of it for a while if a step is due, which the host's
 * appliers may still be applying when it returns. */
MUST_USE enum status sync_step_stage(struct shard *shard, const struct request *request,
                                     struct error *err);
void sync_step_apply_if_due(struct shard *shard);
/* Needs the lock. Forgets the staged sends. */
void sync_step_discard(struct shard *shard);

/* Needs the lock. True if a step is due. It then ends with the last of so many calls of
 * sync_step_write_part, which each take other partitions, and may run side by side. */
bool sync_step_claim(struct shard *shard, size_t parts, double weight);
MUST_USE enum status sync_step_write_part(struct shard *shard, const struct rows *rows,
                                          uint32_t *const *numbers, struct error *err);
