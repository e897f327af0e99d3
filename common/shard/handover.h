/* handover.h: all that a server keeps of a running job besides its rows, for a server that becomes
 * a member. Both calls need the lock, and a job that is sealed. */
#pragma once

#include "common/shard/shard_state.h"

void handover_write(const struct shard *shard, struct buffer *out);
MUST_USE enum status handover_read(struct shard *shard, struct bytes input, struct error *err);
