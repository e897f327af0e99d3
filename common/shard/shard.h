/* shard.h: one server's share of one job: its tables and its ledger, serving requests. A pserver
 * holds one for each job, and an embedded trainer holds one itself, so both give the same bits and
 * write the same checkpoints. No sockets. Any thread. */
#pragma once

#include "common/base/budget.h"
#include "common/shard/ledger.h"
#include "common/table/schema.h"

struct shard;

struct shard_host {
    const char *root; /* Checkpoints stay under it; NULL for no limit. Must outlive the shard. */
    /* Says that a request which got STATUS_AGAIN may now go through. It is called with the
     * shard's lock held, so it must not call the shard. */
    void (*wake)(void *context);
    void *context;
    struct budget *budget; /* Of all the host's shards; NULL for no limit. Must outlive them. */
    bool is_embedded;      /* In the process of the job's one trainer. */
};

/* For the job that `join` describes; nobody has joined yet. A `read_only` job is a reader: it
 * fails, and its tables are freed, as soon as another job of the host needs the memory. */
MUST_USE enum status shard_create(const struct message *join, const struct shard_host *host,
                                  struct shard **out, struct error *err);
/* No call may be running. */
void shard_destroy(struct shard *shard);

struct request {
    const struct message *message;
    struct seat seat;
    uint64_t arrived_ms;
    const struct rows *rows; /* For each table, in a prefetch (which fills them) or a send. */
};

struct reply {
    struct message message; /* The caller zeroes it. It may point into `storage`. */
    struct buffer storage;
};

/* Serves a JOIN, or a request from a seat that has joined. STATUS_AGAIN: call again after a wake,
 * and now and then without one. Only what message_is_slow names can take long. */
MUST_USE enum status shard_serve(struct shard *shard, const struct request *request,
                                 struct reply *reply, struct error *err);
/* Serves what message_is_for_catalog names, which is slow and needs no job. */
MUST_USE enum status shard_serve_catalog(const char *root, const struct message *request,
                                         struct reply *reply, struct error *err);

void shard_hear(struct shard *shard, const struct seat *seat, uint64_t heard_ms);
void shard_disconnect(struct shard *shard, const struct seat *seat);
/* Ends the job with this cause, and hurries any slow request to its end. */
void shard_fail(struct shard *shard, enum status status, const char *cause);

const struct schema *shard_schema(const struct shard *shard);
/* STATUS_INVALID, with the difference, unless `join` describes this very job and shard. */
MUST_USE enum status shard_match(const struct shard *shard, const struct message *join,
                                 struct error *err);
/* Whether the process that sent `join` holds its rank, or was the last to. */
bool shard_knows(struct shard *shard, const struct message *join);
/* Whether any process has ever held the rank. */
bool shard_has_seen(struct shard *shard, uint64_t rank);
enum presence shard_presence(struct shard *shard, uint64_t since_ms);
bool shard_is_abandoned(struct shard *shard);
/* Fills `state` as for `pserver status`; `list` gets the connected hosts, as text. */
void shard_describe(struct shard *shard, struct reply *state);
