#include "server/jobs.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/shard/dispatch.h"
#include "common/shard/job_report.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    JOBS_MAX = 1024, /* That are not over. */
    FINISHED_JOBS_MAX = 256
};

struct hosted_job {
    struct shard *shard;
    const struct join_request *spec; /* The shard's. */
    size_t connections;
    bool is_listed;
    bool is_reported; /* Its end has been logged. */
    LIST_ENTRY(hosted_job) list;
};

struct jobs {
    struct shard_host host;
    pthread_mutex_t lock;           /* Taken before any shard's. */
    LIST_HEAD(, hosted_job) listed; /* The last to begin or finish comes first. */
    size_t count;
    uint64_t process; /* Drawn at random. */
    bool has_outcome; /* A job has ended. */
    enum status outcome;
    struct error cause;
};

struct jobs *jobs_create(const struct shard_host *host)
{
    struct jobs *jobs = calloc(1, sizeof *jobs);
    if (jobs != NULL) {
        jobs->host = *host;
        jobs->process = hash_unique_token();
        pthread_mutex_init(&jobs->lock, NULL);
    }
    return jobs;
}

static void free_if_unused(struct hosted_job *job)
{
    if (!job->is_listed && job->connections == 0) {
        shard_destroy(job->shard);
        free(job);
    }
}

static void unlist(struct jobs *jobs, struct hosted_job *job, const char *why)
{
    /* A process that still has it, frozen perhaps, is told why when it wakes. */
    shard_fail(job->shard, STATUS_UNAVAILABLE, why);
    LIST_REMOVE(job, list);
    jobs->count--;
    job->is_listed = false;
    free_if_unused(job);
}

void jobs_destroy(struct jobs *jobs)
{
    if (jobs == NULL) {
        return;
    }
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed), *next; job != NULL; job = next) {
        next = LIST_NEXT(job, list);
        unlist(jobs, job, "the server has stopped");
    }
    pthread_mutex_destroy(&jobs->lock);
    free(jobs);
}

struct shard *hosted_job_shard(const struct hosted_job *job)
{
    return job->shard;
}

/* A job is its name and its directory, and two names cannot share a directory. */
static struct hosted_job *find_job(const struct jobs *jobs, const char *name, const char *dir)
{
    struct hosted_job *job = LIST_FIRST(&jobs->listed);
    while (job != NULL && (strcmp(job->spec->dir, dir) != 0 ||
                           (dir[0] == '\0' && strcmp(job->spec->name, name) != 0))) {
        job = LIST_NEXT(job, list);
    }
    return job;
}

/* STATUS_OK if nobody is using the job; else STATUS_AGAIN, or a refusal that names them. */
static enum status check_unused(struct hosted_job *job, uint64_t since_ms, const char *reason,
                                struct error *err)
{
    enum presence presence = shard_presence(job->shard, since_ms);
    if (presence != PRESENCE_ALIVE) {
        return presence == PRESENCE_GONE ? STATUS_OK : STATUS_AGAIN;
    }
    struct buffer hosts = {0};
    shard_list_hosts(job->shard, &hosts);
    error_set(err, "job '%s' is running here (%s), and %s", job->spec->name, buffer_text(&hosts),
              reason);
    buffer_fini(&hosts);
    return STATUS_INVALID;
}

/* Whether the listed `job` must give way to the one that `request` brings. */
static enum status decide(struct hosted_job *job, const struct request *request, bool *replace,
                          struct error *err)
{
    const struct join_request *join = &request->message->join;
    struct error difference;
    bool is_known = shard_knows(job->shard, join);
    bool matches = strcmp(job->spec->name, join->name) == 0
                       ? shard_match(job->shard, join, &difference) == STATUS_OK
                       : (error_set(&difference, "it uses the same checkpoint.dir"), false);
    *replace = false;
    if (is_known) {
        return matches ? STATUS_OK
                       : FAIL(err, STATUS_INVALID, "this trainer has joined job '%s' here, and %s",
                              job->spec->name, difference.message);
    }
    if (join->rejoin && shard_has_seen(job->shard, join->rank)) {
        return FAIL(err, STATUS_UNAVAILABLE, "another process has taken over rank %" PRIu64,
                    join->rank);
    }
    if (shard_describe(job->shard).phase >= PHASE_FINISHED) {
        *replace = true;
        return STATUS_OK;
    }
    if (!matches) {
        *replace = true;
        return check_unused(job, request->arrived_ms, difference.message, err);
    }
    /* A rank that comes late to a job whose other ranks are done is no reason to start again. */
    if (join->fresh && join->fresh != shard_describe(job->shard).fresh &&
        shard_has_seen(job->shard, join->rank)) {
        enum presence presence = shard_presence(job->shard, request->arrived_ms);
        *replace = presence == PRESENCE_GONE;
        return presence == PRESENCE_UNSURE ? STATUS_AGAIN : STATUS_OK;
    }
    return STATUS_OK;
}

/* A job needs no new place if it takes that of `replaced`, and readers keep out only readers. */
static bool has_place_for(struct jobs *jobs, const struct join_request *join,
                          const struct hosted_job *replaced)
{
    if (jobs->count < JOBS_MAX) {
        return true;
    }
    size_t taken = 0;
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed); job; job = LIST_NEXT(job, list)) {
        taken += job != replaced && shard_describe(job->shard).phase < PHASE_FINISHED &&
                 (join->read_only || !job->spec->read_only);
    }
    return taken < JOBS_MAX;
}

static enum status add_job(struct jobs *jobs, const struct join_request *join,
                           struct hosted_job **out, struct error *err)
{
    struct hosted_job *job = calloc(1, sizeof *job);
    enum status status =
        job == NULL ? FAIL_NO_MEMORY(err) : shard_create(join, &jobs->host, &job->shard, err);
    if (status != STATUS_OK) {
        free(job);
        return status;
    }
    job->spec = shard_job(job->shard);
    job->is_listed = true;
    LIST_INSERT_HEAD(&jobs->listed, job, list);
    jobs->count++;
    *out = job;
    return STATUS_OK;
}

/* Tells the log, and the newcomer, of the steps that only the job in its way holds. */
static void note_dropped_steps(const struct hosted_job *job, struct reply *reply)
{
    struct job_state state = shard_describe(job->shard);
    if (state.phase == PHASE_RUNNING && state.step > state.saved_step) {
        reply->message.join_reply.dropped_steps = state.step - state.saved_step;
        log_warning("job '%s' loses its last %" PRIu64 " steps: another takes its place",
                    job->spec->name, reply->message.join_reply.dropped_steps);
    }
}

static enum status join_locked(struct jobs *jobs, const struct request *request,
                               struct reply *reply, struct hosted_job **out, struct error *err)
{
    const struct join_request *join = &request->message->join;
    if (join->rank >= MAX_OF(join->trainers, join->ranks_max) || join->token == 0) {
        return FAIL(err, STATUS_INVALID, "rank %" PRIu64 " is not among %" PRIu64 " trainers",
                    join->rank, join->trainers);
    }
    struct hosted_job *old = find_job(jobs, join->name, join->dir);
    struct hosted_job *job = old;
    bool replace = false;
    if (old != NULL) {
        TRY(decide(old, request, &replace, err));
    }
    if (old == NULL || replace) {
        if (!has_place_for(jobs, join, old)) {
            return FAIL(err, STATUS_UNAVAILABLE,
                        "it holds %d jobs that are not over; free some with `pserver drop`",
                        JOBS_MAX);
        }
        TRY(add_job(jobs, join, &job, err));
        log_info("job '%s' begins, as shard %" PRIu64 " of %" PRIu64, job->spec->name, join->shard,
                 join->shards);
    }
    if (replace) {
        note_dropped_steps(old, reply);
        unlist(jobs, old, "another job has taken this one's place");
    }
    struct reply unused = {0};
    TRY(shard_serve(job->shard, request, &unused, err));
    job->connections++;
    *out = job;
    return STATUS_OK;
}

enum status jobs_join(struct jobs *jobs, const struct request *join, struct reply *reply,
                      struct hosted_job **out, struct error *err)
{
    pthread_mutex_lock(&jobs->lock);
    enum status status = join_locked(jobs, join, reply, out, err);
    pthread_mutex_unlock(&jobs->lock);
    return status;
}

void jobs_release(struct jobs *jobs, struct hosted_job *job)
{
    pthread_mutex_lock(&jobs->lock);
    job->connections--;
    if (job->is_listed && job->connections == 0 &&
        shard_describe(job->shard).phase == PHASE_FINISHED) {
        LIST_REMOVE(job, list);
        LIST_INSERT_HEAD(&jobs->listed, job, list);
    }
    free_if_unused(job);
    pthread_mutex_unlock(&jobs->lock);
}

enum status jobs_serve_visitor(struct jobs *jobs, const struct message *request,
                               struct reply *reply, struct error *err)
{
    bool wants_rows = request->type == MESSAGE_READ_PARTITIONS;
    pthread_mutex_lock(&jobs->lock);
    struct hosted_job *job = wants_rows
                                 ? find_job(jobs, request->partitions.name, request->partitions.dir)
                                 : find_job(jobs, request->find.name, request->find.dir);
    if (job != NULL) {
        job->connections++;
    }
    pthread_mutex_unlock(&jobs->lock);
    if (!wants_rows) {
        reply->message.found.process = jobs->process;
    }
    if (job == NULL) {
        return wants_rows ? FAIL(err, STATUS_IO, "it does not have the job") : STATUS_OK;
    }
    enum status status = shard_serve_visitor(job->shard, request, reply, err);
    jobs_release(jobs, job);
    return status;
}

/* Appends a record for each rank that is late. */
static void list_late(const struct job_report *report, struct buffer *out)
{
    for (size_t i = 0; i < report->rank_count; i++) {
        const struct lateness *late = &report->ranks[i].late;
        if (late->reason != LATE_NOT) {
            struct late_rank entry = {report->ranks[i].rank, late->reason,       late->is_awaited,
                                      late->duration_ms,     late->steps_behind, ""};
            TEXT_COPY(entry.host, report->ranks[i].host);
            record_encode(late_rank_fields, &entry, out);
        }
    }
}

static void summarize(void *out, const char *name, struct shard *shard)
{
    const struct join_request *job = shard_job(shard);
    struct buffer hosts = {0};
    struct buffer late = {0};
    shard_list_hosts(shard, &hosts);
    struct job_report report;
    late.failed = !shard_report(shard, &report);
    list_late(&report, &late);
    struct job_summary summary = {.shard = report.slot,
                                  .shards = job->shards,
                                  .state = shard_describe(shard),
                                  .hosts = buffer_bytes(&hosts),
                                  .late = buffer_bytes(&late),
                                  .placement = buffer_bytes(&report.placement),
                                  .moving = report.moving};
    summary.state.rank_flags = buffer_bytes(&report.rank_flags);
    TEXT_COPY(summary.name, name);
    TEXT_COPY(summary.dir, job->dir);
    record_encode(job_summary_fields, &summary, out);
    ((struct buffer *)out)->failed |= late.failed;
    buffer_fini(&hosts);
    buffer_fini(&late);
    job_report_fini(&report);
}

enum status jobs_describe(struct jobs *jobs, struct reply *reply, struct error *err)
{
    buffer_clear(&reply->storage);
    jobs_visit(jobs, summarize, &reply->storage);
    reply->message.status_reply.jobs = buffer_bytes(&reply->storage);
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status jobs_drop(struct jobs *jobs, const struct request *drop, struct reply *reply,
                      struct error *err)
{
    const char *name = drop->message->drop.name;
    pthread_mutex_lock(&jobs->lock);
    /* Nothing is dropped until it is clear of each job whether it lives. */
    enum status status = STATUS_OK;
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed); job; job = LIST_NEXT(job, list)) {
        if (strcmp(job->spec->name, name) == 0 &&
            shard_presence(job->shard, drop->arrived_ms) == PRESENCE_UNSURE) {
            status = STATUS_AGAIN;
        }
    }
    struct hosted_job *job = status == STATUS_OK ? LIST_FIRST(&jobs->listed) : NULL;
    for (struct hosted_job *next; job != NULL; job = next) {
        next = LIST_NEXT(job, list);
        if (strcmp(job->spec->name, name) != 0 ||
            shard_describe(job->shard).phase >= PHASE_FINISHED) {
            continue;
        }
        enum status unused =
            check_unused(job, drop->arrived_ms, "its trainers must stop first", err);
        if (unused != STATUS_OK) {
            status = unused;
            continue;
        }
        log_info("job '%s' is dropped", name);
        jobs->has_outcome = true;
        jobs->outcome = FAIL(&jobs->cause, STATUS_UNAVAILABLE, "job '%s' was dropped", name);
        unlist(jobs, job, "the job was dropped");
        reply->message.drop_reply.dropped++;
    }
    pthread_mutex_unlock(&jobs->lock);
    return reply->message.drop_reply.dropped > 0 ? STATUS_OK : status;
}

void jobs_visit(struct jobs *jobs,
                void (*visit)(void *context, const char *name, struct shard *shard), void *context)
{
    pthread_mutex_lock(&jobs->lock);
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed); job; job = LIST_NEXT(job, list)) {
        if (shard_describe(job->shard).phase < PHASE_FINISHED) {
            visit(context, job->spec->name, job->shard);
        }
    }
    pthread_mutex_unlock(&jobs->lock);
}

/* A reader has no say in the outcome: the server may be waiting for a job, or one has failed. */
static void report_end(struct jobs *jobs, struct hosted_job *job, enum status outcome,
                       const char *how)
{
    if (!job->is_reported) {
        job->is_reported = true;
        log_info("job '%s' %s", job->spec->name, how);
        if (!job->spec->read_only) {
            jobs->has_outcome = true;
            jobs->outcome = FAIL(&jobs->cause, outcome, "job '%s' %s", job->spec->name, how);
        }
    }
}

/* Returns whether the job may still need this server. `remembered` counts the finished jobs that
 * nobody is connected to. */
static bool review(struct jobs *jobs, struct hosted_job *job, size_t *remembered)
{
    struct job_state state = shard_describe(job->shard);
    bool is_abandoned = shard_is_abandoned(job->shard);
    bool has_left = shard_has_left(job->shard);
    if (state.phase == PHASE_FINISHED) {
        report_end(jobs, job, STATUS_OK, "has finished");
    } else if (state.phase == PHASE_FAILED) {
        report_end(jobs, job, STATUS_UNAVAILABLE, "has failed");
    } else if (has_left) {
        report_end(jobs, job, STATUS_OK, "has moved to other servers");
    } else if (is_abandoned) {
        report_end(jobs, job, STATUS_UNAVAILABLE, "is abandoned: all its trainers are gone");
    } else {
        job->is_reported = false;
    }
    if (job->connections > 0) {
        return true;
    }
    /* A finished job holds no rows, and stays a while to tell the ranks that come back. An
     * abandoned one keeps its rows for a trainer that may. */
    bool holds_nothing =
        state.phase == PHASE_FINISHED || state.phase <= PHASE_LOADING || job->spec->read_only;
    bool is_needed = !job->is_reported;
    bool is_forgotten = state.phase == PHASE_FINISHED &&
                        (job->spec->read_only || ++*remembered > FINISHED_JOBS_MAX);
    if (state.phase == PHASE_FAILED || is_forgotten || has_left ||
        (is_abandoned && holds_nothing)) {
        unlist(jobs, job, "the job is over");
    }
    return is_needed;
}

bool jobs_tick(struct jobs *jobs, enum status *outcome, struct error *err)
{
    bool is_needed = false;
    size_t remembered = 0;
    pthread_mutex_lock(&jobs->lock);
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed), *next; job != NULL; job = next) {
        next = LIST_NEXT(job, list);
        is_needed |= review(jobs, job, &remembered);
    }
    bool is_done = jobs->has_outcome && !is_needed;
    *outcome = jobs->outcome;
    *err = jobs->cause;
    pthread_mutex_unlock(&jobs->lock);
    return is_done;
}

void jobs_stop(struct jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    for (struct hosted_job *job = LIST_FIRST(&jobs->listed); job; job = LIST_NEXT(job, list)) {
        /* To its trainers this is a restart: they wait for the server to come back. */
        shard_fail(job->shard, STATUS_STALE, "the server is stopping");
    }
    pthread_mutex_unlock(&jobs->lock);
}
