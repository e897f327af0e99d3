#include "common/shard/saver.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"
#include "common/checkpoint/previous.h"
#include "common/checkpoint/share_copy.h"
#include "common/checkpoint/sweep.h"
#include "common/checkpoint/vanished.h"
#include "common/shard/admission.h"
#include "common/shard/memory_limit.h"
#include "common/shard/sync_step.h"

#include <stdlib.h>

enum {
    CUT_POLL_MS = 50,
    /* A last save waits this long for a send that the other servers have, if its rank is there. */
    LAST_CUT_PATIENCE_MS = 10000,
    /* While the job trains, the saver works this long and then rests, to leave it the cores. */
    WORK_MS = 2,
    REST_MS = 10,
};

struct saver {
    struct shard *shard;
    const struct request *request;
    size_t share, shares;
    struct rows_file *files; /* For each table. */
    size_t files_begun;
    struct manifest base; /* The save to build on; zeroed for a full one. */
    struct buffer bases;  /* For the new manifest. */
    struct buffer block;
    uint64_t rested_ms, rested_step;
};

/* Needs the lock. Lets updates through until the marks are the request's. For a last save,
 * STATUS_TIMEOUT if they do not come. */
static enum status reach_cut(struct shard *shard, const struct request *request, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    const struct save_request *save = &request->message->save;
    uint64_t give_up_ms = clock_ms() + LAST_CUT_PATIENCE_MS;
    TRY(ledger_begin_cut(ledger, save->step, save->marks, err));
    shard_publish(shard);
    while (!ledger_cut_is_reached(ledger)) {
        monitor_wait_ms(&shard->monitor, CUT_POLL_MS);
        TRY(shard_admit(shard, request, err));
        if (!ledger->cutting) {
            return FAIL(err, STATUS_IO, "the save was called off");
        }
        /* A rank that is gone will never send its barrier: others take its place. */
        if (ledger->is_elastic) {
            ledger_force_step(ledger);
            sync_step_apply_if_due(shard);
        }
        enum status status = ledger_check_cut(ledger, clock_ms(), err);
        if (status == STATUS_STALE) {
            ledger_spoil(ledger);
        }
        if (!request->message->ending || status == STATUS_STALE) {
            TRY(status);
        } else if (ledger->sync) {
            ledger_force_step(ledger);
            sync_step_apply_if_due(shard);
        } else if (status != STATUS_OK || clock_ms() >= give_up_ms) {
            return FAIL(err, STATUS_TIMEOUT, "a batch has reached only some of the servers");
        }
    }
    return shard_admit(shard, request, err);
}

static bool is_in_share(const struct saver *saver, struct bytes partitions, size_t partition)
{
    return partitions_share_of(partitions, saver->shares, partition) == saver->share;
}

/* Needs the lock. Snapshots the share at the request's marks, or as it is. */
static enum status cut(const struct saver *saver, struct error *err)
{
    struct shard *shard = saver->shard;
    const struct request *request = saver->request;
    const struct save_request *save = &request->message->save;
    TRY(shard_admit(shard, request, err));
    if (!save->as_it_is) {
        TRY(reach_cut(shard, request, err));
    } else if (ledger_hold(&shard->ledger, 0) != STATUS_OK) {
        return FAIL(err, STATUS_IO, "the job is no longer held where the save wanted it");
    }
    for (size_t t = 0; t < shard->schema.count; t++) {
        shard->snapshots[t] = snapshot_create(shard->tables[t]);
        if (shard->snapshots[t] == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
            if (!is_in_share(saver, save->partitions, partition)) {
                snapshot_leave_out(shard->snapshots[t], partition);
            }
        }
    }
    ledger_end_cut(&shard->ledger, save->hold_step);
    return STATUS_OK;
}

static void end_snapshots(struct shard *shard)
{
    struct snapshot *snapshots[TABLES_MAX];
    size_t count = shard->schema.count;
    shard_lock(shard);
    for (size_t t = 0; t < count; t++) {
        snapshots[t] = shard->snapshots[t];
        shard->snapshots[t] = NULL;
    }
    shard->ledger.changed = true;
    shard_unlock(shard);
    for (size_t t = 0; t < count; t++) {
        snapshot_destroy(snapshots[t]);
    }
}

/* Between two blocks: wakes the updates that waited for the backlog to shrink, and gives way to
 * training. */
static enum status pace(struct saver *saver, bool was_full, struct error *err)
{
    struct shard *shard = saver->shard;
    struct ledger *ledger = &shard->ledger;
    shard_lock(shard);
    ledger->changed |= was_full;
    bool is_wanted =
        ledger->generation == saver->request->message->generation && ledger->phase == PHASE_RUNNING;
    bool rests =
        !was_full && ledger->step != saver->rested_step && clock_ms() - saver->rested_ms >= WORK_MS;
    saver->rested_step = rests ? ledger->step : saver->rested_step;
    shard_unlock(shard);
    if (rests) {
        clock_sleep_ms(REST_MS);
        saver->rested_ms = clock_ms();
    }
    return is_wanted ? STATUS_OK : FAIL(err, STATUS_STALE, "the save was called off");
}

/* Walks one table, and keeps emptying what updates have copied aside in the later ones. */
static enum status write_table(struct saver *saver, size_t t, struct error *err)
{
    struct shard *shard = saver->shard;
    for (;;) {
        bool was_full = shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX / 2;
        for (size_t later = t + 1; later < shard->schema.count; later++) {
            TRY(snapshot_drain(shard->snapshots[later], &saver->block, err));
            TRY(rows_file_append(&saver->files[later], buffer_bytes(&saver->block), err));
        }
        enum status status = snapshot_read(shard->snapshots[t], &saver->block, err);
        if (status != STATUS_OK) {
            return status == STATUS_END ? STATUS_OK : status;
        }
        TRY(pace(saver, was_full, err));
        TRY(rows_file_append(&saver->files[t], buffer_bytes(&saver->block), err));
    }
}

static bool has_same_share(const struct saver *saver, const struct manifest *base)
{
    bool is_same = base->shards == saver->shares;
    for (size_t partition = 0; is_same && partition < PARTITION_COUNT; partition++) {
        is_same = is_in_share(saver, base->partitions, partition) ==
                  is_in_share(saver, saver->request->message->save.partitions, partition);
    }
    return is_same;
}

/* A table knows only what has changed since its last snapshot, so no other save will do. */
static void choose_base(struct saver *saver)
{
    const struct shard *shard = saver->shard;
    struct manifest *base = &saver->base;
    struct error unused;
    if (manifest_decode(saver->request->message->save.base, base, &unused) != STATUS_OK ||
        base->save_id == 0 || base->save_id != shard->last_save_id ||
        !has_same_share(saver, base) || !bytes_equal(base->tables, shard->job.schema) ||
        share_copy_is_marked(&shard->dir, base, saver->share)) {
        manifest_fini(base);
    }
}

/* Dense blocks all change in every step, so they are always written in full. */
static enum status begin_file(struct saver *saver, const struct folder *step, size_t t,
                              struct error *err)
{
    struct shard *shard = saver->shard;
    const struct table_spec *spec = &shard->schema.tables[t];
    const struct deletion_threshold *thresholds = NULL;
    struct error cause;
    if (saver->base.save_id != 0 && !spec->dense) {
        if (chain_link(&shard->dir, &saver->base, t, saver->share, step, &cause) == STATUS_OK) {
            snapshot_skip_unchanged(shard->snapshots[t]);
            thresholds = snapshot_thresholds(shard->snapshots[t]);
        } else {
            log_warning("%s; saving the table in full", cause.message);
        }
    }
    saver->files_begun++;
    return rows_file_create(&saver->files[t], step, spec, saver->request->message->save.save_id,
                            saver->share, thresholds, err);
}

/* The files of the old chain are the bases of the new one. */
static void note_bases(struct saver *saver, size_t t)
{
    size_t shard = saver->share;
    size_t length = manifest_chain_length(&saver->base, shard, t);
    for (size_t i = 0; i < length; i++) {
        struct base_entry entry = manifest_chain_file(&saver->base, shard, t, i);
        if (i + 1 == length) {
            entry.rows_after =
                saver->files[t].so_far.rows + snapshot_unchanged_rows(saver->shard->snapshots[t]);
        }
        buffer_append(&saver->bases, &entry, sizeof entry);
    }
}

static enum status write_files(struct saver *saver, uint64_t step, struct error *err)
{
    struct shard *shard = saver->shard;
    struct folder folder;
    enum status status = folder_enter(&folder, &shard->dir, step_name(step).text, true, err);
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        status = begin_file(saver, &folder, t, err);
    }
    folder_close(&folder);
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        status = write_table(saver, t, err);
        if (status == STATUS_OK && saver->files[t].is_increment) {
            note_bases(saver, t);
        }
    }
    return saver->bases.failed ? FAIL_NO_MEMORY(err) : status;
}

enum status shard_check_writable(struct shard *shard, const struct request *request,
                                 struct error *err)
{
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    shard_unlock(shard);
    TRY(status);
    if (shard_take_directory(shard, err) != STATUS_OK) {
        return STATUS_IO;
    }
    return shard->lock_fd >= 0 ? STATUS_OK
                               : FAIL(err, STATUS_INVALID, "the job has no checkpoint directory");
}

/* Needs the disk lock. Leaves the result in the shard's last_save fields. */
static enum status save_once(struct saver *saver, struct error *err)
{
    struct shard *shard = saver->shard;
    const struct save_request *save = &saver->request->message->save;
    struct buffer *entries = &shard->last_save_entries;
    TRY(shard_check_writable(shard, saver->request, err));
    choose_base(saver);
    shard_lock(shard);
    enum status status = cut(saver, err);
    shard->last_save_id = 0;
    shard->last_save_step = save->as_it_is ? save->step : shard->ledger.step;
    shard_unlock(shard);
    if (status == STATUS_OK) {
        status = write_files(saver, shard->last_save_step, err);
    }
    end_snapshots(shard);

    buffer_clear(entries);
    for (size_t t = 0; t < saver->files_begun; t++) {
        struct rows_file *file = &saver->files[t];
        status = status == STATUS_OK ? rows_file_finish(file, err) : status;
        buffer_append(entries, &file->so_far, sizeof file->so_far);
        rows_file_close(file);
    }
    TRY(status);
    buffer_append(entries, saver->bases.data, saver->bases.size);
    shard->last_save_id = save->save_id;
    return STATUS_OK;
}

static enum status reply_last_save(const struct shard *shard, struct reply *reply,
                                   struct error *err)
{
    const struct buffer *entries = &shard->last_save_entries;
    size_t files_bytes = shard->schema.count * sizeof(struct file_entry);
    if (entries->failed) {
        return FAIL_NO_MEMORY(err);
    }
    struct message *message = &reply->message;
    message->save_reply.step = shard->last_save_step;
    message->save_reply.files = (struct bytes){entries->data, files_bytes};
    message->save_reply.bases =
        (struct bytes){entries->data + files_bytes, entries->size - files_bytes};
    return reply_keep(reply, &message->save_reply.files, &message->save_reply.bases, err);
}

enum status shard_save(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err)
{
    const struct save_request *save = &request->message->save;
    struct saver saver = {.shard = shard,
                          .request = request,
                          .share = save->shards == 0 ? shard->job.shard : save->shard,
                          .shares = save->shards == 0 ? shard->job.shards : save->shards};
    if (saver.share >= saver.shares || !partitions_are_valid(save->partitions, saver.shares)) {
        return FAIL(err, STATUS_PROTOCOL, "a share's number is out of range");
    }
    saver.files = calloc(shard->schema.count, sizeof *saver.files);
    if (saver.files == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    shard_claim_reserve(shard);
    uint64_t save_id = save->save_id;
    pthread_mutex_lock(&shard->disk_lock);
    bool is_repeat = save_id != 0 && save_id == shard->last_save_id;
    enum status status = is_repeat ? STATUS_OK : save_once(&saver, err);
    if (status == STATUS_OK) {
        status = reply_last_save(shard, reply, err);
    }
    pthread_mutex_unlock(&shard->disk_lock);
    manifest_fini(&saver.base);
    buffer_fini(&saver.bases);
    buffer_fini(&saver.block);
    free(saver.files);
    return status;
}

/* The rest need the disk lock alone. `manifest` is the caller's to free. */
static enum status commit(struct shard *shard, struct bytes encoded, struct manifest *manifest,
                          struct error *err)
{
    TRY(manifest_decode(encoded, manifest, err));
    TRY(directory_commit(&shard->dir, manifest, shard->job.shard, err));
    /* A job that resumes commits its manifest again, so the time outlives a restart. */
    shard->saved_at_us = manifest->saved_at_us;
    return STATUS_OK;
}

static enum status update_previous(const struct folder *dir, const struct retire_request *request,
                                   size_t shard, struct manifest *manifest, struct error *err)
{
    if (request->manifest.size > 0) {
        TRY(manifest_decode(request->manifest, manifest, err));
        return previous_add(dir, manifest, shard, err);
    }
    return request->kept_steps.size > 0 ? previous_sweep(dir, request->kept_steps, err) : STATUS_OK;
}

static enum status retire(struct shard *shard, const struct retire_request *request,
                          struct manifest *manifest, struct error *err)
{
    if (!request->in_previous) {
        TRY(update_previous(&shard->dir, request, shard->job.shard, manifest, err));
        return request->manifest.size > 0 ? STATUS_OK
                                          : directory_set_replacing(&shard->dir, true, err);
    }
    struct folder previous;
    TRY(folder_enter(&previous, &shard->dir, PREVIOUS_NAME, true, err));
    enum status status = update_previous(&previous, request, shard->job.shard, manifest, err);
    folder_close(&previous);
    return status;
}

/* Every save ends with a sweep, which says whether it was committed everywhere. */
static enum status end_save(struct shard *shard, const struct sweep_request *request,
                            enum status writable, struct error *err)
{
    if (writable == STATUS_OK || writable == STATUS_IO) {
        shard_lock(shard);
        shard->ledger.saving = false;
        shard->ledger.was_interrupted = request->was_interrupted != 0;
        shard->ledger.saved_step = MAX_OF(shard->ledger.saved_step, request->step);
        ledger_announce(&shard->ledger);
        shard_unlock(shard);
    }
    TRY(writable);
    TRY(vanished_clear(&shard->dir, err));
    struct sweep sweep = {.has_run = request->has_run != 0,
                          .run_id = request->run,
                          .replaced_step = request->replaced_step,
                          .keep = request->keep,
                          .newest_step = request->step,
                          .best_step = request->best_step,
                          .copied_step = request->copied_step,
                          .spared_save = request->spared_save};
    return sweep_run(&sweep, &shard->dir, err);
}

enum status shard_update_directory(struct shard *shard, const struct request *request,
                                   struct error *err)
{
    const struct message *message = request->message;
    struct manifest manifest = {0};
    pthread_mutex_lock(&shard->disk_lock);
    enum status status = shard_check_writable(shard, request, err);
    if (message->type == MESSAGE_SWEEP) {
        status = end_save(shard, &message->sweep, status, err);
    } else if (status == STATUS_OK && message->type == MESSAGE_COMMIT) {
        status = commit(shard, message->commit.manifest, &manifest, err);
    } else if (status == STATUS_OK && message->type == MESSAGE_VANISHED) {
        struct vanished mark = {message->vanished.step, message->vanished.fresh};
        status = vanished_write(&shard->dir, mark, err);
    } else if (status == STATUS_OK) {
        status = retire(shard, &message->retire, &manifest, err);
    }
    pthread_mutex_unlock(&shard->disk_lock);
    manifest_fini(&manifest);
    return status;
}
