/* dispatch.h: hands each request to the part of a shard that serves it. Any thread. */
#pragma once

#include "common/shard/shard.h"

/* Serves a JOIN, or a request from a seat that has joined. STATUS_AGAIN: call again after a wake,
 * and now and then without one. Only a type that NEEDS_DISK can take long. */
MUST_USE enum status shard_serve(struct shard *shard, const struct request *request,
                                 struct reply *reply, struct error *err);
/* Serves a request that names the job, and comes from none of its ranks. */
MUST_USE enum status shard_serve_visitor(struct shard *shard, const struct message *request,
                                         struct reply *reply, struct error *err);
