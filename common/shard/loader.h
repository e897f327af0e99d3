/* loader.h: the part of a shard that reads checkpoints. */
#pragma once

#include "common/shard/shard_state.h"

/* Takes both locks itself. */
MUST_USE enum status shard_load(struct shard *shard, const struct request *request,
                                struct error *err);
