/* placement_requests.h: the quick requests about a job's placement. They need the lock. */
#pragma once

#include "common/shard/shard_state.h"

MUST_USE enum status shard_place(struct shard *shard, const struct place_request *place,
                                 struct reply *reply, struct error *err);
/* STATUS_AGAIN until a later version than this has taken effect. */
MUST_USE enum status shard_await_placement(struct shard *shard, uint64_t version,
                                           struct reply *reply, struct error *err);
/* A FIND_JOB or a RESIZE. The second is only kept, for rank 0 to take up. */
MUST_USE enum status shard_find(struct shard *shard, const struct find_request *find,
                                struct reply *reply, struct error *err);
