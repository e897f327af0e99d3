#include "common/shard/shard_state.h"

#include "common/checkpoint/layout.h"
#include "common/checkpoint/lock.h"
#include "common/table/eviction.h"
#include "common/table/owned_rows.h"
#include "common/table/partitions.h"

#include <stdio.h>
#include <sys/stat.h>

void shard_lock(struct shard *shard)
{
    monitor_lock(&shard->monitor);
}

void shard_publish(struct shard *shard)
{
    if (shard->ledger.changed) {
        shard->ledger.changed = false;
        monitor_notify(&shard->monitor);
        shard->host.wake(shard->host.context);
    }
}

void shard_unlock(struct shard *shard)
{
    shard_publish(shard);
    monitor_unlock(&shard->monitor);
}

void shard_free_sums(struct shard *shard)
{
    for (size_t i = 0; i < shard->applied.sum_count; i++) {
        tree_sum_fini(&shard->applied.sums[i]);
    }
    buffer_fini(&shard->applied.sends);
}

void shard_drop_tables(struct shard *shard)
{
    shard_publish(shard);
    while (shard->reading > 0 || shard->ledger.applying > 0) {
        monitor_wait(&shard->monitor);
    }
    shard->is_evicting = shard->has_been_under_limit = false;
    shard->staged_bytes = 0;
    shard_free_sums(shard);
    for (size_t rank = 0; rank < shard->ledger.trainers; rank++) {
        buffer_fini(&shard->staged[rank]);
    }
    /* A second caller waits until the memory is really free. */
    shard->reading++;
    for (size_t t = 0; t < shard->schema.count; t++) {
        struct table *table = shard->tables[t];
        shard->tables[t] = NULL;
        shard_unlock(shard);
        table_destroy(table);
        shard_lock(shard);
    }
    shard_end_reading(shard);
}

enum status shard_create_tables(struct shard *shard, struct error *err)
{
    shard_drop_tables(shard);
    shard->last_save_id = 0;
    for (size_t t = 0; t < shard->schema.count; t++) {
        shard->tables[t] = table_create(&shard->schema.tables[t]);
        if (shard->tables[t] == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return STATUS_OK;
}

void shard_end_reading(struct shard *shard)
{
    shard->ledger.changed |= --shard->reading == 0 && shard->ledger.phase != PHASE_RUNNING;
}

void shard_fill_state(const struct shard *shard, struct job_state *state)
{
    ledger_describe(&shard->ledger, state);
    state->failure = shard->is_full ? STATUS_NO_MEMORY : state->failure;
    state->rows = shard->final_rows;
    for (size_t t = 0; t < shard->schema.count && shard->final_rows == 0; t++) {
        if (shard->tables[t] != NULL) {
            state->rows += table_spec_is_lookup(&shard->schema.tables[t])
                               ? table_row_count(shard->tables[t])
                               : 0;
            state->bytes += table_bytes(shard->tables[t]);
        }
    }
}

void shard_fill_share(const struct shard *shard, struct job_state *state)
{
    const struct ownership *ownership = &shard->ownership;
    shard_fill_state(shard, state);
    if (shard->ledger.phase == PHASE_FINISHED && shard->tables[0] == NULL) {
        return;
    }
    if (ownership->replicas > 1 || ownership->intake.has_begun || ownership->has_surplus ||
        ownership->is_shedding) {
        state->rows = 0;
        for (size_t t = 0; t < shard->schema.count; t++) {
            if (shard->tables[t] != NULL && table_spec_is_lookup(&shard->schema.tables[t])) {
                state->rows += table_rows_in(shard->tables[t], &ownership->owned_first);
            }
        }
    }
}

void shard_let_go_if_failed(struct shard *shard)
{
    shard_lock(shard);
    bool has_failed = shard->ledger.phase == PHASE_FAILED;
    shard_unlock(shard);
    if (has_failed && pthread_mutex_trylock(&shard->disk_lock) == 0) {
        shard_release_directory(shard);
        pthread_mutex_unlock(&shard->disk_lock);
    }
}

size_t shard_backlog_bytes(const struct shard *shard)
{
    size_t bytes = 0;
    for (size_t t = 0; t < shard->schema.count && shard->snapshots[t] != NULL; t++) {
        bytes += snapshot_backlog_bytes(shard->snapshots[t]);
    }
    return bytes;
}

enum status shard_write_rows(struct shard *shard, struct table_update update,
                             const struct rows *rows, uint32_t *const *numbers, double weight,
                             struct error *err)
{
    const struct schema *schema = &shard->schema;
    bool is_sighting = update.kind == WRITE_GRADIENT || update.kind == WRITE_TRADE;
    for (size_t t = 0; t < schema->count && weight > 0; t++) {
        update.scale = (float)(1 / weight);
        update.counts = is_sighting && schema->tables[t].admit_after > 1
                            ? shard->tables[schema_counts_of(schema, t)]
                            : NULL;
        if (numbers != NULL && rows[t].count > 0) {
            TRY(table_write_owned(shard->tables[t], &update, &rows[t], numbers[t], err));
        } else {
            TRY(table_write(shard->tables[t], &update, &rows[t], err));
        }
    }
    return STATUS_OK;
}

void shard_advance_tables(struct shard *shard, uint64_t step, const struct rows *written)
{
    for (size_t t = 0; t < shard->schema.count; t++) {
        uint64_t counts_for = shard->schema.tables[t].counts_for;
        table_advance(shard->tables[t], step, written[counts_for == 0 ? t : counts_for - 1].count);
    }
}

/* A user may remove or rename the directory while a job has it open. */
static bool lock_is_in_place(const struct shard *shard)
{
    char path[PATH_MAX + sizeof(struct file_name)];
    struct stat held;
    struct stat found;
    snprintf(path, sizeof path, "%s/%s", shard->dir.path, lock_name(shard->job.shard).text);
    return shard->lock_fd >= 0 && fstat(shard->lock_fd, &held) == 0 && stat(path, &found) == 0 &&
           held.st_dev == found.st_dev && held.st_ino == found.st_ino &&
           !lock_is_lost(shard->lock_fd);
}

void shard_release_directory(struct shard *shard)
{
    if (shard->lock_fd >= 0) {
        lock_release(shard->lock_fd);
        shard->lock_fd = -1;
    }
    folder_close(&shard->dir);
}

enum status shard_take_directory(struct shard *shard, struct error *err)
{
    if (shard->job.dir[0] == '\0' || shard->job.read_only || lock_is_in_place(shard)) {
        return STATUS_OK;
    }
    shard_release_directory(shard);
    enum status status = folder_open(&shard->dir, shard->host.root, shard->job.dir, true, err);
    if (status == STATUS_OK) {
        status = lock_for_run(&shard->dir, shard->job.shard, &shard->lock_fd, err);
    }
    return status == STATUS_OK ? STATUS_OK : FAIL_WRAP(err, STATUS_INVALID, "checkpoint.dir");
}
