#include "common/shard/memory_limit.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/shard/ledger_status.h"
#include "common/table/eviction.h"

enum {
    /* A staged gradient lies in its rank's buffer, and then in the step's sum and its hash set. */
    STAGED_COPIES = 3
};

/* Whether the table frees rows of its own for new ones. A small one has too few rows to do so. */
static bool is_evicting(const struct shard *shard, size_t table)
{
    return shard->is_evicting && table_spec_loses_rows(&shard->schema.tables[table]) &&
           table_row_count(shard->tables[table]) * shard->job.shards >=
               (uint64_t)PARTITION_ROWS_LEFT_MIN * PARTITION_COUNT;
}

/* A save must let through what the other servers have taken already: a send of each worker. */
static size_t sends_before_a_save(const struct shard *shard)
{
    const struct join_request *job = &shard->job;
    bool is_uneven = job->supervised && !job->sync && job->shards > 1;
    return is_uneven && shard->ledger.phase == PHASE_RUNNING ? job->trainers * job->workers : 1;
}

static uint64_t growth_bytes(const struct shard *shard, size_t table, size_t rows)
{
    uint64_t bytes = table_growth_bytes(shard->tables[table], rows);
    if (shard->host.budget->address_limit_bytes != 0) {
        bytes += table_mapping_bytes(shard->tables[table], rows);
    }
    return bytes;
}

/* The bytes that new rows would take. */
struct growth {
    uint64_t now;        /* For this send, which adds its rows before it evicts any. */
    uint64_t until_save; /* If the job were stopped now; without the tables that are evicting. */
};

/* Unless `looks`, all the send's ids are taken for new, and no table for evicting. */
static struct growth estimate_growth(struct shard *shard, const struct rows *rows, bool looks)
{
    struct growth growth = {0};
    for (size_t t = 0; t < shard->schema.count; t++) {
        struct table *table = shard->tables[t];
        uint64_t counts_for = shard->schema.tables[t].counts_for;
        const struct rows *written = &rows[counts_for == 0 ? t : counts_for - 1];
        size_t count = looks ? table_count_homeless(table, written) : written->count;
        growth.now += growth_bytes(shard, t, count);
        if (!looks || !is_evicting(shard, t)) {
            size_t sends = shard->schema.tables[t].dense ? 1 : sends_before_a_save(shard);
            growth.until_save += growth_bytes(shard, t, count * sends);
        }
    }
    return growth;
}

/* In sync mode the rows of all the step's sends come at once, after their gradients. */
static uint64_t staging_bytes(const struct shard *shard, const struct rows *rows)
{
    uint64_t bytes = 0;
    for (size_t t = 0; t < shard->schema.count && shard->job.sync; t++) {
        bytes += rows[t].count * table_row_bytes(&shard->schema.tables[t]);
    }
    return bytes;
}

/* In sync mode, what is evicted would depend on the number of servers. */
static bool may_evict(const struct shard *shard)
{
    bool loses_rows = false;
    for (size_t t = 0; t < shard->schema.count; t++) {
        loses_rows |= table_spec_loses_rows(&shard->schema.tables[t]);
    }
    return loses_rows && !shard->job.sync;
}

static void set_evicting(struct shard *shard, bool evicts)
{
    /* If tables that were loaded at the limit could grow, each restart would take them nearer. */
    shard->has_been_under_limit |= !evicts;
    enum table_growth growth = !evicts                       ? GROWTH_FREE
                               : shard->has_been_under_limit ? GROWTH_SLIGHT
                                                             : GROWTH_NONE;
    if (evicts != shard->is_evicting) {
        for (size_t t = 0; t < shard->schema.count; t++) {
            table_limit_growth(shard->tables[t], growth);
        }
        shard->is_evicting = evicts;
        log_warning(evicts ? "job '%s': memory is near its limit, so new rows evict the coldest"
                           : "job '%s': there is memory again, so its tables may grow",
                    shard->job.name);
    }
}

static const char *remedy(const struct shard_host *host)
{
    if (budget_is_set_by_ulimit(host->budget)) {
        return "Raise `ulimit -v`, add servers";
    }
    return host->is_embedded ? "Raise table.memory (by default 90% of the cgroup's limit or of the "
                               "RAM), move the tables to servers"
                             : "Raise --memory, add servers";
}

static enum status fail_full(const struct shard *shard, const char *outcome, struct error *err)
{
    const struct shard_host *host = &shard->host;
    return FAIL(err, STATUS_NO_MEMORY,
                "%s is at its memory limit of %s and takes no new rows; %s. %s, or shrink the "
                "tables with table.max_rows, table.ttl or table.precision",
                host->is_embedded ? "the trainer" : "it", text_size(host->budget->limit_bytes).text,
                outcome, remedy(host));
}

static enum status end_job(struct shard *shard, struct error *err)
{
    const struct ledger *ledger = &shard->ledger;
    struct buffer outcome = {0};
    if (ledger->saved_step == 0) {
        buffer_printf(&outcome, "nothing was saved");
    } else {
        buffer_printf(&outcome, "the job is saved %sup to step %" PRIu64,
                      ledger->saved_step < ledger->step ? "only " : "", ledger->saved_step);
    }
    enum status status = fail_full(shard, buffer_text(&outcome), err);
    buffer_fini(&outcome);
    ledger_fail(&shard->ledger, status, err->message);
    return status;
}

enum status shard_end_if_full(struct shard *shard, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    if (!shard->is_full || ledger->phase != PHASE_RUNNING) {
        return STATUS_OK;
    }
    uint64_t now_ms = clock_ms();
    if (shard->host.is_embedded) {
        ledger->ranks[0].heard_ms = now_ms; /* It is this process, and sends no heartbeats. */
    }
    bool has_parted = ledger_stop(ledger, shard->job.dir[0] != '\0', now_ms) != PARTING_WAIT;
    return has_parted ? end_job(shard, err) : STATUS_OK;
}

static bool save_may_need(const struct ledger *ledger, const struct request *request)
{
    /* Trainers that hold the dense parameters take another step to hand them in. */
    if (ledger->sync) {
        return ledger->communicator[0] != '\0' && !ledger->saving;
    }
    size_t worker = request->seat.rank * ledger->workers + request->message->send.worker;
    return ledger->cutting && request->message->send.sequence < ledger->target_marks[worker];
}

/* Rank 0 is asked to save, as for a server that stops. Sends go on until it does, if they can. */
static enum status wind_down(struct shard *shard, const struct request *request, bool must_wait,
                             bool is_over, struct error *err)
{
    shard->is_full = true;
    TRY(shard_end_if_full(shard, err));
    if ((must_wait || is_over) && !save_may_need(&shard->ledger, request)) {
        return STATUS_AGAIN;
    }
    return is_over ? end_job(shard, err) : STATUS_OK;
}

enum status shard_check_memory(struct shard *shard, const struct request *request,
                               bool *refuses_rows, struct error *err)
{
    struct budget *budget = shard->host.budget;
    if (budget == NULL) {
        return STATUS_OK;
    }
    uint64_t staging = STAGED_COPIES * staging_bytes(shard, request->rows);
    uint64_t margin = shard->is_evicting ? budget->limit_bytes / 16 : 0;
    uint64_t staged = staging + shard->staged_bytes;
    struct growth growth = estimate_growth(shard, request->rows, false);
    enum pressure pressure;
    if (may_evict(shard)) {
        pressure = budget_claim(budget, growth.until_save + staged + margin, PRESSURE_EVICT);
        set_evicting(shard, pressure != PRESSURE_NONE);
    } else {
        pressure = budget_pressure(budget, growth.until_save + staged);
    }
    if (pressure < PRESSURE_FULL) {
        return STATUS_OK;
    }
    growth = estimate_growth(shard, request->rows, true);
    pressure = growth.until_save > 0
                   ? budget_claim(budget, growth.until_save + staged, PRESSURE_FULL)
                   : PRESSURE_NONE;
    bool is_over = growth.now + staging > 0 &&
                   budget_claim(budget, growth.now + staged, PRESSURE_OVER) == PRESSURE_OVER;
    if (pressure < PRESSURE_FULL && !is_over) {
        return STATUS_OK;
    }
    if (shard->ledger.phase != PHASE_RUNNING) {
        return fail_full(shard, "the job's first values do not fit", err);
    }
    if (shard->job.supervised) {
        return wind_down(shard, request, pressure >= PRESSURE_WAIT, is_over, err);
    }
    /* The other servers may have taken their parts, so a save needs this one's mark to move too. */
    *refuses_rows = !shard->job.sync;
    return fail_full(shard,
                     shard->job.sync ? "it did not take this send"
                                     : "it applied this send only to the rows that exist",
                     err);
}

void shard_note_staged(struct shard *shard, const struct rows *rows)
{
    shard->staged_bytes += STAGED_COPIES * staging_bytes(shard, rows);
}

void shard_claim_reserve(struct shard *shard)
{
    if (shard->host.budget != NULL && !shard->job.read_only) {
        budget_claim(shard->host.budget, 0, PRESSURE_FULL);
    }
}

static bool fits_restored(const struct shard *shard, size_t table, size_t count)
{
    struct budget *budget = shard->host.budget;
    if (budget == NULL) {
        return true;
    }
    uint64_t bytes = growth_bytes(shard, table, count);
    return (shard->job.read_only ? budget_pressure(budget, bytes)
                                 : budget_claim(budget, bytes, PRESSURE_FULL)) != PRESSURE_OVER;
}

enum status shard_restore(struct shard *shard, size_t table, const void *rows, size_t count,
                          struct error *err)
{
    const struct shard_host *host = &shard->host;
    if (!fits_restored(shard, table, count)) {
        error_set(err, "%s memory limit of %s%s. %s, or set table.precision",
                  host->is_embedded ? "the checkpoint does not fit in the trainer's"
                                    : "its share of the checkpoint does not fit in its",
                  text_size(host->budget->limit_bytes).text,
                  shard->job.read_only && !host->is_embedded
                      ? ", as a copy beside the tables of any job that is training"
                      : "",
                  remedy(host));
        shard_lock(shard);
        ledger_fail(&shard->ledger, STATUS_NO_MEMORY, err->message);
        shard_unlock(shard);
        return STATUS_NO_MEMORY;
    }
    return table_restore(shard->tables[table], rows, count, err);
}
