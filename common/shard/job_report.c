#include "common/shard/job_report.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/shard/shard_state.h"
#include "common/table/eviction.h"

#include <stdlib.h>

static bool saves(const struct shard *shard)
{
    return shard->job.dir[0] != '\0' && !shard->job.read_only;
}

/* Needs the lock. */
static void report_ranks(struct ledger *ledger, struct job_report *report)
{
    ledger->now_ms = clock_ms();
    struct pace pace = ledger_pace(ledger);
    for (size_t i = 0; i < ledger->trainers; i++) {
        if (i >= ledger->first_trainers && ledger->ranks[i].token == 0 &&
            !ledger->ranks[i].is_member) {
            continue;
        }
        struct rank_report *rank = &report->ranks[report->rank_count++];
        rank->rank = i;
        rank->is_member = ledger->ranks[i].is_member;
        report->members += rank->is_member;
        TEXT_COPY(rank->host, ledger->ranks[i].host);
        rank->barrier_wait_ms = ledger_barrier_wait_ms(ledger, i);
        rank->late = ledger_lateness(ledger, &pace, i);
        report->absent += rank->late.reason == LATE_ABSENT;
    }
    struct bytes rank_flags = ledger_rank_flags(ledger);
    buffer_append(&report->rank_flags, rank_flags.data, rank_flags.size);
}

/* Needs the lock. */
static void report_tables(const struct shard *shard, struct job_report *report)
{
    for (size_t t = 0; t < shard->schema.count; t++) {
        if (shard->tables[t] != NULL) {
            struct table_report *table = &report->tables[report->table_count++];
            TEXT_COPY(table->name, shard->schema.tables[t].name);
            table->rows = table_row_count(shard->tables[t]);
            table->bytes = table_bytes(shard->tables[t]);
            table->losses = table_losses(shard->tables[t]);
        }
    }
}

bool shard_report(struct shard *shard, struct job_report *report)
{
    *report = (struct job_report){.sync = shard->job.sync != 0,
                                  .saves = saves(shard),
                                  .failed_saves = shard->failed_saves,
                                  .checkpoint_age_ms =
                                      elapsed_ms(shard->saved_at_us / 1000, clock_wall_us() / 1000),
                                  .tables = calloc(shard->schema.count, sizeof *report->tables),
                                  .ranks = calloc(shard->ledger.trainers, sizeof *report->ranks)};
    if (report->tables == NULL || report->ranks == NULL) {
        return false;
    }
    TEXT_COPY(report->name, shard->job.name);
    TEXT_COPY(report->dir, shard->job.dir);
    shard_lock(shard);
    report->step = shard->ledger.step;
    report->saved_step = shard->ledger.saved_step;
    report_ranks(&shard->ledger, report);
    report_tables(shard, report);
    report->slot = shard->ownership.slot;
    report->moving = shard->ownership.moving;
    buffer_append(&report->placement, shard->ownership.encoded.data, shard->ownership.encoded.size);
    shard_unlock(shard);
    return !report->placement.failed && !report->rank_flags.failed;
}

void job_report_fini(struct job_report *report)
{
    free(report->tables);
    free(report->ranks);
    buffer_fini(&report->placement);
    buffer_fini(&report->rank_flags);
}

/* Needs the lock. Where others have all its rows, a server waits only for rank 0 to drop it. */
static enum parting part(struct shard *shard, uint64_t now_ms)
{
    struct ownership *ownership = &shard->ownership;
    struct ledger *ledger = &shard->ledger;
    bool is_led = rank_presence(&ledger->ranks[0], now_ms, now_ms) != PRESENCE_GONE;
    ownership->is_stopping = true;
    ownership->is_leaving = ownership->version != 0 && ownership->is_spare && !ledger->stopping;
    if (!ownership->is_leaving) {
        return ledger_stop(ledger, saves(shard), now_ms);
    }
    bool is_needed =
        ownership_is_out(ownership) ? !ownership->is_confirmed : ledger->phase == PHASE_RUNNING;
    return is_led && is_needed ? PARTING_WAIT : PARTING_CLEAN;
}

enum parting shard_stop(struct shard *shard, uint64_t *unsaved_steps)
{
    struct ledger *ledger = &shard->ledger;
    shard_lock(shard);
    enum parting parting = part(shard, clock_ms());
    *unsaved_steps = ledger->step - MIN_OF(ledger->step, ledger->saved_step);
    shard_unlock(shard);
    return parting;
}
