/* admission.h: whether a shard may serve a request now. */
#pragma once

#include "common/shard/shard_state.h"

/* Needs the lock. Checks the seat, the job's phase, and the request's layout and generation. */
MUST_USE enum status shard_admit(struct shard *shard, const struct request *request,
                                 struct error *err);
