/* jobs.h: the jobs on this server, and the rules for who may have which. Any thread. */
#pragma once

#include "common/shard/shard.h"

struct jobs;

/* A job lives while it is listed, or while a connection has it. */
struct hosted_job;

/* `host` is given to every shard. NULL if out of memory. */
struct jobs *jobs_create(const struct shard_host *host);
/* Every job must have been released. */
void jobs_destroy(struct jobs *jobs);

/* Serves a JOIN: finds, makes or replaces the job, and takes the rank in it. STATUS_AGAIN while it
 * is unclear whether those in the way are alive. */
MUST_USE enum status jobs_join(struct jobs *jobs, const struct request *join, struct reply *reply,
                               struct hosted_job **out, struct error *err);
void jobs_release(struct jobs *jobs, struct hosted_job *job);
struct shard *hosted_job_shard(const struct hosted_job *job);

/* Serves a FIND_JOB, a RESIZE or a READ_PARTITIONS. */
MUST_USE enum status jobs_serve_visitor(struct jobs *jobs, const struct message *request,
                                        struct reply *reply, struct error *err);
/* Serves a STATUS. */
MUST_USE enum status jobs_describe(struct jobs *jobs, struct reply *reply, struct error *err);
/* Serves a DROP: frees the abandoned jobs of this name. */
MUST_USE enum status jobs_drop(struct jobs *jobs, const struct request *drop, struct reply *reply,
                               struct error *err);

/* Calls `visit` for each job that is not over. It must not call back into `jobs`. */
void jobs_visit(struct jobs *jobs,
                void (*visit)(void *context, const char *name, struct shard *shard), void *context);

/* Call it now and then: it forgets the jobs that are over. Returns whether there has been a job and
 * none is left running; `outcome` and `err` then say how the last one ended. */
bool jobs_tick(struct jobs *jobs, enum status *outcome, struct error *err);
/* The server is stopping: hurries all loads and saves to their end. */
void jobs_stop(struct jobs *jobs);
