/* shard.h: one server's share of one job: its tables and its ledger, serving requests. A pserver
 * holds one for each job, and an embedded trainer holds one itself, so both give the same bits and
 * write the same checkpoints. No sockets. Any thread. */
#pragma once

#include "common/shard/request.h"

struct shard;

/* For the job that `join` describes; nobody has joined yet. A `read_only` job is a reader: it
 * fails, and its tables are freed, as soon as another job of the host needs the memory. */
MUST_USE enum status shard_create(const struct join_request *join, const struct shard_host *host,
                                  struct shard **out, struct error *err);
/* No call may be running. */
void shard_destroy(struct shard *shard);

void shard_hear(struct shard *shard, const struct seat *seat, uint64_t heard_ms);
void shard_disconnect(struct shard *shard, const struct seat *seat);
/* Ends the job with this cause, and hurries any slow request to its end. */
void shard_fail(struct shard *shard, enum status status, const char *cause);

/* The JOIN that made it. */
const struct join_request *shard_job(const struct shard *shard);
const struct schema *shard_schema(const struct shard *shard);
/* STATUS_INVALID, with the difference, unless `join` describes this very job and shard. */
MUST_USE enum status shard_match(struct shard *shard, const struct join_request *join,
                                 struct error *err);
/* Whether the process that sent `join` holds its rank, or was the last to. */
bool shard_knows(struct shard *shard, const struct join_request *join);
/* Whether any process has ever held the rank. */
bool shard_has_seen(struct shard *shard, uint64_t rank);
enum presence shard_presence(struct shard *shard, uint64_t since_ms);
bool shard_is_abandoned(struct shard *shard);
/* Whether a resize has taken the job to other servers. */
bool shard_has_left(struct shard *shard);
struct job_state shard_describe(struct shard *shard);
/* Appends the connected hosts, as text. */
void shard_list_hosts(struct shard *shard, struct buffer *out);
