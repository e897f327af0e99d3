/* updates.h: the requests that move rows. These take the lock themselves. */
#pragma once

#include "common/shard/shard_state.h"

MUST_USE enum status shard_prefetch(struct shard *shard, const struct request *request,
                                    struct error *err);
MUST_USE enum status shard_send(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err);
