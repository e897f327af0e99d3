/* mover.h: the requests that move partitions between servers. Each may take long, and takes the
 * locks itself. */
#pragma once

#include "common/shard/shard_state.h"

/* One pass over the partitions that this server is to gain. */
MUST_USE enum status shard_pull(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err);
/* Frees the rows of the partitions that it does not own. Its job stands still meanwhile. */
MUST_USE enum status shard_shed(struct shard *shard, const struct request *request,
                                struct error *err);
/* For another server's pull. */
MUST_USE enum status shard_read_partitions(struct shard *shard,
                                           const struct partitions_request *request,
                                           struct reply *reply, struct error *err);
