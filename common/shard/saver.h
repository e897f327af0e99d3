/* saver.h: the part of a shard that writes checkpoints. */
#pragma once

#include "common/shard/shard_state.h"

/* Needs the disk lock alone. Admits the request, and takes the job's directory. */
MUST_USE enum status shard_check_writable(struct shard *shard, const struct request *request,
                                          struct error *err);

/* The rest take both locks themselves. */
MUST_USE enum status shard_save(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err);
/* Serves a COMMIT, a RETIRE, a SWEEP or a VANISHED. */
MUST_USE enum status shard_update_directory(struct shard *shard, const struct request *request,
                                            struct error *err);
