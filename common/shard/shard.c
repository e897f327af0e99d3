#include "common/shard/shard.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/shard/shard_state.h"

#include <stdlib.h>

static enum status keep_description(struct shard *shard, const struct join_request *join,
                                    struct error *err)
{
    struct message copy = {.type = MESSAGE_JOIN, .join = *join};
    message_encode(&copy, &shard->description);
    if (shard->description.failed) {
        return FAIL_NO_MEMORY(err);
    }
    struct bytes encoded = buffer_bytes(&shard->description);
    TRY(message_decode(&encoded, &copy, err));
    shard->job = copy.join;
    return STATUS_OK;
}

static enum status set_up(struct shard *shard, const struct join_request *join, struct error *err)
{
    if (join->shards == 0 || join->shards > SERVERS_MAX || join->shard >= join->shards) {
        return FAIL(err, STATUS_INVALID, "a job has from 1 to %d servers", SERVERS_MAX);
    }
    TRY(keep_description(shard, join, err));
    TRY(schema_decode(join->schema, &shard->schema, err));
    TRY(ledger_init(&shard->ledger, join, err));
    TRY(ownership_init(&shard->ownership, join, err));
    shard->staged = calloc(shard->ledger.trainers, sizeof *shard->staged);
    size_t parts = shard->host.appliers == NULL ? 1 : shard->host.appliers->size;
    shard->applied.sums = calloc(parts * shard->schema.count, sizeof *shard->applied.sums);
    shard->applied.sum_count = shard->applied.sums == NULL ? 0 : parts * shard->schema.count;
    return shard->staged == NULL || shard->applied.sums == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* A job that trains needs this reader's memory. */
static void give_way(void *context)
{
    struct shard *shard = context;
    shard_lock(shard);
    if (shard->ledger.phase < PHASE_FINISHED) {
        struct error cause;
        error_set(&cause,
                  "a job that is training needs the memory that this copy of the model takes, "
                  "within the limit of %s. Raise --memory, try again once that job has ended, or "
                  "score a copy from `trainer export --format checkpoint` on another machine",
                  text_size(shard->host.budget->limit_bytes).text);
        ledger_fail(&shard->ledger, STATUS_NO_MEMORY, cause.message);
        log_warning("job '%s' is ended: a job that is training needs its memory", shard->job.name);
    }
    shard_drop_tables(shard);
    shard_unlock(shard);
}

enum status shard_create(const struct join_request *join, const struct shard_host *host,
                         struct shard **out, struct error *err)
{
    struct shard *shard = calloc(1, sizeof *shard);
    if (shard == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    shard->host = *host;
    shard->dir.fd = -1;
    shard->lock_fd = -1;
    shard->saved_at_us = clock_wall_us();
    monitor_init(&shard->monitor);
    pthread_mutex_init(&shard->disk_lock, NULL);
    pthread_mutex_init(&shard->move_lock, NULL);
    enum status status = set_up(shard, join, err);
    if (status != STATUS_OK) {
        shard_destroy(shard);
        return status;
    }
    if (join->read_only && host->budget != NULL) {
        shard->reclaimable = (struct reclaimable){.reclaim = give_way, .context = shard};
        budget_add_reclaimable(host->budget, &shard->reclaimable);
    }
    *out = shard;
    return STATUS_OK;
}

void shard_destroy(struct shard *shard)
{
    if (shard == NULL) {
        return;
    }
    shard_lock(shard);
    while (shard->applied.parts_left > 0) {
        monitor_wait(&shard->monitor);
    }
    shard_unlock(shard);
    if (shard->reclaimable.reclaim != NULL) {
        /* In this order, no other job finds the memory taken and nobody to take it from. */
        shard_lock(shard);
        shard_drop_tables(shard);
        shard_unlock(shard);
        budget_remove_reclaimable(&shard->reclaimable);
    }
    shard_release_directory(shard);
    for (size_t t = 0; t < MIN_OF(shard->schema.count, TABLES_MAX); t++) {
        table_destroy(shard->tables[t]);
    }
    shard_free_sums(shard);
    free(shard->applied.sums);
    for (size_t rank = 0; shard->staged != NULL && rank < shard->ledger.trainers; rank++) {
        buffer_fini(&shard->staged[rank]);
    }
    buffer_fini(&shard->round);
    buffer_fini(&shard->taken);
    buffer_fini(&shard->checksums);
    free(shard->staged);
    buffer_fini(&shard->last_save_entries);
    ledger_fini(&shard->ledger);
    ownership_fini(&shard->ownership);
    schema_fini(&shard->schema);
    buffer_fini(&shard->description);
    pthread_mutex_destroy(&shard->disk_lock);
    pthread_mutex_destroy(&shard->move_lock);
    monitor_fini(&shard->monitor);
    free(shard);
}

void shard_hear(struct shard *shard, const struct seat *seat, uint64_t heard_ms)
{
    shard_lock(shard);
    ledger_hear(&shard->ledger, seat, heard_ms);
    shard_unlock(shard);
}

void shard_disconnect(struct shard *shard, const struct seat *seat)
{
    shard_lock(shard);
    ledger_disconnect(&shard->ledger, seat);
    shard_unlock(shard);
}

void shard_fail(struct shard *shard, enum status status, const char *cause)
{
    shard_lock(shard);
    ledger_fail(&shard->ledger, status, cause);
    shard_unlock(shard);
    shard_let_go_if_failed(shard);
}

const struct join_request *shard_job(const struct shard *shard)
{
    return &shard->job;
}

const struct schema *shard_schema(const struct shard *shard)
{
    return &shard->schema;
}

static const char *advice_on_settings(const struct join_request *job,
                                      const struct join_request *join)
{
    if (job->ranks_max != 0 && join->ranks_max != 0 && job->trainers != join->trainers) {
        return ". To add a trainer, leave cluster.trainers as it was, and give it a free --rank";
    }
    struct bytes theirs;
    struct bytes its;
    return settings_find(job->settings, THREADS_KEY, &theirs) &&
                   settings_find(join->settings, THREADS_KEY, &its) && !bytes_equal(theirs, its)
               ? ", and train.threads set if their machines differ"
               : "";
}

/* Needs the lock. */
static enum status match_servers(const struct shard *shard, const struct join_request *join,
                                 struct error *err)
{
    const struct join_request *job = &shard->job;
    uint64_t version = shard->ownership.version;
    if (version != 0 && version <= join->supersedes) {
        return FAIL(err, STATUS_INVALID, "it was resized to other servers than this trainer lists");
    }
    if ((join->shard != job->shard || join->shards != job->shards) && !join->is_by_name &&
        !job->is_by_name) {
        return FAIL(err, STATUS_INVALID,
                    "it has this server as number %" PRIu64 " of %" PRIu64 ", not %" PRIu64
                    " of %" PRIu64 "; list each server once, in the same order everywhere",
                    job->shard + 1, job->shards, join->shard + 1, join->shards);
    }
    return STATUS_OK;
}

enum status shard_match(struct shard *shard, const struct join_request *join, struct error *err)
{
    const struct join_request *job = &shard->job;
    shard_lock(shard);
    enum status status = match_servers(shard, join, err);
    shard_unlock(shard);
    TRY(status);
    if (!bytes_equal(join->settings, job->settings)) {
        struct buffer changes = {0};
        settings_compare(job->settings, join->settings, NULL, &changes);
        error_set(err, "its settings differ: %s; all ranks need the same job file and data%s",
                  changes.size > 0 ? buffer_text(&changes) : "they have other keys",
                  advice_on_settings(job, join));
        buffer_fini(&changes);
        return STATUS_INVALID;
    }
    if (!bytes_equal(join->schema, job->schema)) {
        return FAIL(err, STATUS_INVALID, "it has other tables, or other optimizers");
    }
    if (join->trainers != job->trainers || join->workers != job->workers ||
        join->ranks_max != job->ranks_max || join->sync != job->sync ||
        join->supervised != job->supervised || join->read_only != job->read_only) {
        return FAIL(err, STATUS_INVALID, "it has another mode, or number of trainers or workers");
    }
    if (join->replicas != job->replicas) {
        return FAIL(err, STATUS_INVALID, "it has cluster.replicas: %" PRIu64, job->replicas);
    }
    return STATUS_OK;
}

bool shard_knows(struct shard *shard, const struct join_request *join)
{
    shard_lock(shard);
    bool known =
        join->rank < shard->ledger.trainers && shard->ledger.ranks[join->rank].token == join->token;
    shard_unlock(shard);
    return known;
}

bool shard_has_seen(struct shard *shard, uint64_t rank)
{
    shard_lock(shard);
    bool seen = rank < shard->ledger.trainers && shard->ledger.ranks[rank].token != 0;
    shard_unlock(shard);
    return seen;
}

enum presence shard_presence(struct shard *shard, uint64_t since_ms)
{
    shard_lock(shard);
    enum presence presence = ledger_presence(&shard->ledger, since_ms, clock_ms());
    shard_unlock(shard);
    return presence;
}

bool shard_is_abandoned(struct shard *shard)
{
    shard_lock(shard);
    bool abandoned = ledger_is_abandoned(&shard->ledger, clock_ms());
    shard_unlock(shard);
    return abandoned;
}

bool shard_has_left(struct shard *shard)
{
    shard_lock(shard);
    bool has_left = shard->ownership.has_left && shard->ownership.is_confirmed;
    shard_unlock(shard);
    return has_left;
}

struct job_state shard_describe(struct shard *shard)
{
    struct job_state state = {0};
    shard_lock(shard);
    shard_fill_state(shard, &state);
    shard_unlock(shard);
    return state;
}

void shard_list_hosts(struct shard *shard, struct buffer *out)
{
    shard_lock(shard);
    ledger_list_hosts(&shard->ledger, out);
    shard_unlock(shard);
}
