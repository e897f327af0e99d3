/* copier.h: the part of a shard that fetches copies of a checkpoint's shares from other servers. */
#pragma once

#include "common/shard/shard_state.h"

/* Serves a COPY, and takes both locks itself. A copy that cannot be made is no failure: the reply
 * tells of it. */
MUST_USE enum status shard_copy(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err);
