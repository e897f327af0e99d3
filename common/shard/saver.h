/* saver.h: the part of a shard that writes checkpoints. These take both locks themselves. */
#pragma once

#include "common/shard/shard_state.h"

MUST_USE enum status shard_save(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err);
/* Serves a COMMIT, a RETIRE, a SWEEP or a VANISHED. */
MUST_USE enum status shard_update_directory(struct shard *shard, const struct request *request,
                                            struct error *err);
