#include "common/client/session_save.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/retire.h"
#include "common/client/session_catalog.h"
#include "common/client/session_copies.h"

#include <inttypes.h>
#include <string.h>

struct pending_save {
    struct manifest manifest; /* Points into the buffers below. */
    struct buffer marks, files, bases, servers, tables, checksums, encoded;
    struct server_plan plan;
    bool stays_held; /* Until the save has ended. */
    enum save_reason reason;
    bool is_uneven;        /* Each server saves what it has, since they cannot agree. */
    struct manifest found; /* The directory's newest, if this generation has not saved yet. */
    uint64_t replaced_step;
    bool was_copied, lacks_copies; /* Before its commit. */
};

static uint64_t next_multiple(uint64_t step, uint64_t every)
{
    return every == 0 ? HOLD_NEVER : (step / every + 1) * every;
}

uint64_t session_next_evaluation(const struct session *session)
{
    return next_multiple(session->validation.evaluated_step, session->eval_steps);
}

static uint64_t next_hold(const struct session *session, uint64_t step)
{
    if (session->server_is_stopping) {
        return 0;
    }
    return MIN_OF(next_multiple(step, session->every_steps), session_next_evaluation(session));
}

enum status session_release(struct session *session, uint64_t step, struct error *err)
{
    struct message hold = {.type = MESSAGE_HOLD, .hold.hold_step = next_hold(session, step)};
    return session_call(session, &hold, err);
}

/* Every server gets every send, so each can reach the highest marks that any has. */
static enum status hold(struct session *session, struct pending_save *pending, struct error *err)
{
    size_t count = session->join.trainers * session->join.workers;
    buffer_clear(&pending->marks);
    uint64_t *marks = buffer_extend(&pending->marks, count * sizeof *marks);
    if (marks == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    memset(marks, 0, pending->marks.size);
    TRY(session_call(session, &(struct message){.type = MESSAGE_HOLD, .hold.hold_step = 0}, err));
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        if (reply->hold_reply.marks.size != pending->marks.size) {
            return FAIL(err, STATUS_PROTOCOL, "a server sent the wrong number of marks");
        }
        for (size_t w = 0; w < count; w++) {
            marks[w] = MAX_OF(marks[w], integer_at(reply->hold_reply.marks, w));
        }
        pending->manifest.step = MAX_OF(pending->manifest.step, reply->hold_reply.step);
    }
    pending->manifest.marks = buffer_bytes(&pending->marks);
    return STATUS_OK;
}

/* The manifest that the next save may build on, or nothing if a full one is due. */
static struct bytes base_for_next_save(const struct session *session)
{
    const struct manifest *last = &session->last_save;
    for (size_t share = 0; share < last->shards * last->schema.count; share++) {
        if (manifest_chain_length(last, share / last->schema.count, share % last->schema.count) >=
            session->full_every) {
            return (struct bytes){0};
        }
    }
    return buffer_bytes(&last->encoded);
}

/* A manifest lists them only where they are not what it would assume. */
static struct bytes partitions_to_store(const struct pending_save *pending, size_t shares)
{
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        if (pending->plan.writers[partition] != shard_of_partition(partition, shares)) {
            return (struct bytes){pending->plan.writers, sizeof pending->plan.writers};
        }
    }
    return (struct bytes){0};
}

static enum status write_shards(struct session *session, struct pending_save *pending,
                                struct error *err)
{
    struct manifest *manifest = &pending->manifest;
    manifest->save_id = hash_unique_token();
    manifest->shards = pending->plan.servers;
    manifest->partitions = partitions_to_store(pending, manifest->shards);
    struct message save = {
        .type = MESSAGE_SAVE,
        .save = {.save_id = manifest->save_id,
                 .step = manifest->step,
                 .marks = manifest->marks,
                 .partitions = manifest->partitions,
                 .as_it_is = pending->is_uneven,
                 .base = pending->is_uneven ? (struct bytes){0} : base_for_next_save(session),
                 .hold_step = manifest->finished || pending->stays_held
                                  ? 0
                                  : next_hold(session, manifest->step)}};
    TRY(session_call(session, &save, err));
    manifest->step = session->call->replies[0]->save_reply.step;
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        if (reply->save_reply.step != manifest->step) {
            return FAIL(err, STATUS_IO, "the servers saved different steps");
        }
        struct bytes files = reply->save_reply.files;
        if (files.size != session->link->schema->count * sizeof(struct file_entry)) {
            return FAIL(err, STATUS_PROTOCOL, "a server saved the wrong number of tables");
        }
        const char *address = link_address(session->link, i);
        if (address != NULL) {
            buffer_append(&pending->servers, address, strlen(address) + 1);
        }
        buffer_append(&pending->files, files.data, files.size);
        buffer_append(&pending->bases, reply->save_reply.bases.data, reply->save_reply.bases.size);
    }
    manifest->files = buffer_bytes(&pending->files);
    manifest->bases = buffer_bytes(&pending->bases);
    manifest->servers = buffer_bytes(&pending->servers);
    return pending->files.failed || pending->bases.failed || pending->servers.failed
               ? FAIL_NO_MEMORY(err)
               : STATUS_OK;
}

/* A trainer that died in async or geo mode may have left its last batch on only some servers. A
 * last save gives up the rest of that batch, rather than every step since the checkpoint before. */
static enum status write_evenly_or_not(struct session *session, struct pending_save *pending,
                                       struct error *err)
{
    enum status status = write_shards(session, pending, err);
    if (status != STATUS_TIMEOUT) {
        return status;
    }
    log_warning("%s; saving what each has", err->message);
    pending->is_uneven = true;
    TRY(hold(session, pending, err));
    return write_shards(session, pending, err);
}

/* Places the checkpoint after the directory's newest, which may be another run's. */
static enum status follow_newest(struct session *session, struct pending_save *pending,
                                 struct error *err)
{
    struct manifest *manifest = &pending->manifest;
    const struct manifest *newest = &session->last_save;
    enum status found = STATUS_OK;
    if (newest->save_id == 0) {
        newest = &pending->found;
        found = session_read_newest(session, session->join.dir, &pending->found, err);
    }
    if (found != STATUS_OK && found != STATUS_END && found != STATUS_CORRUPT) {
        return found;
    }
    bool is_first =
        session->saved_step == 0 && (found != STATUS_OK || newest->run.id != session->run.id);
    if (is_first && found != STATUS_END) {
        TRY(retire_model(session, err));
    }
    const char *name = session->name;
    manifest->run = session->run;
    if (name != NULL) {
        manifest->name = (struct bytes){name, strlen(name)};
    } else {
        manifest->name = newest->name;
    }
    bool inherits_key = session->written_key == 0 && !is_first;
    manifest->written_key = inherits_key ? newest->written_key : session->written_key;
    if (pending->reason == REASON_BAD_INPUT && (is_first || newest->cause == SAVE_PROVISIONAL)) {
        manifest->cause = SAVE_PROVISIONAL;
    } else if (pending->reason >= REASON_FAILURE) {
        manifest->cause = SAVE_FAILURE;
    }
    if (!is_first && manifest->cause != SAVE_REGULAR && newest->cause != SAVE_REGULAR &&
        newest->step < manifest->step) {
        pending->replaced_step = newest->step;
    }
    return STATUS_OK;
}

/* A checkpoint has its copies before it counts. But a last save may be cut short at any moment, so
 * it is committed first. */
static enum status copy_before_commit(struct session *session, struct pending_save *pending,
                                      struct error *err)
{
    if (pending->reason > REASON_FINISHED) {
        return STATUS_OK;
    }
    struct manifest manifest;
    bool is_complete = false;
    enum status status = manifest_decode(buffer_bytes(&pending->encoded), &manifest, err);
    if (status == STATUS_OK) {
        status = session_copy_save(session, &manifest, &is_complete, err);
    }
    manifest_fini(&manifest);
    pending->was_copied = true;
    pending->lacks_copies = !is_complete;
    return status;
}

static enum status commit(struct session *session, struct pending_save *pending, struct error *err)
{
    struct manifest *manifest = &pending->manifest;
    if (session->hooks.checksums != NULL) {
        TRY(session->hooks.checksums(session->hooks.context, &pending->checksums, err));
    }
    manifest->checksums = buffer_bytes(&pending->checksums);
    TRY(follow_newest(session, pending, err));
    schema_encode(session->link->schema, &pending->tables);
    manifest->tables = buffer_bytes(&pending->tables);
    manifest->settings = session->join.settings;
    manifest->trainers = session->join.trainers;
    manifest->workers = session->join.workers;
    manifest->saved_at_us = clock_wall_us();
    manifest->round = buffer_bytes(&session->round);
    manifest->taken = buffer_bytes(&session->taken);
    manifest->validation = session->validation;
    if (manifest->validation.best_step == BEST_IS_NEXT_SAVE) {
        manifest->validation.best_step = manifest->step;
    }
    manifest_encode(manifest, &pending->encoded);
    if (pending->tables.failed || pending->encoded.failed) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(copy_before_commit(session, pending, err));
    /* Whoever has that disk has all, and must never be sent to addresses that others may hold now.
     */
    if (session->copies.has_one_disk && manifest->servers.size > 0) {
        manifest->servers = (struct bytes){0};
        manifest_encode(manifest, &pending->encoded);
    }
    session->routing = 0; /* The checkpoint is whole, whichever server goes now. */
    struct message request = {.type = MESSAGE_COMMIT,
                              .commit.manifest = buffer_bytes(&pending->encoded)};
    TRY(session_call(session, &request, err));
    session->validation = manifest->validation;
    session->saved_step = manifest->step;
    manifest_fini(&session->last_save);
    return manifest_decode(request.commit.manifest, &session->last_save, err);
}

static enum status save(struct session *session, struct pending_save *pending, struct saved *saved,
                        struct error *err)
{
    struct manifest *manifest = &pending->manifest;
    const struct manifest *last = &session->last_save;
    TRY(hold(session, pending, err));
    /* Marks begin anew with each round, though the rows stay as they are. */
    saved->is_new = last->save_id == 0 || last->step != manifest->step ||
                    session->link->wants_save ||
                    (session->round.size == 0 && !bytes_equal(last->marks, manifest->marks));
    if (saved->is_new) {
        TRY(write_evenly_or_not(session, pending, err));
        TRY(commit(session, pending, err));
    } else {
        if (!manifest->finished) {
            TRY(session_release(session, manifest->step, err));
        }
        /* The rows are on disk already, and at most the manifest has news. */
        manifest->save_id = last->save_id;
        manifest->files = last->files;
        manifest->bases = last->bases;
        manifest->shards = last->shards;
        manifest->partitions = last->partitions;
        manifest->servers = last->servers;
        bool has_news = manifest->finished > last->finished ||
                        !bytes_equal(last->round, buffer_bytes(&session->round)) ||
                        session->validation.best_step != last->validation.best_step ||
                        session->validation.evaluated_step != last->validation.evaluated_step;
        if (has_news) {
            TRY(commit(session, pending, err));
        }
    }
    saved->step = last->step;
    saved->bytes = manifest_own_bytes(last);
    return STATUS_OK;
}

static struct message sweep_after(const struct session *session, const struct manifest *manifest)
{
    uint64_t best_step = manifest->validation.best_step;
    return (struct message){
        .type = MESSAGE_SWEEP,
        .sweep = {.step = manifest->step,
                  .has_run = true,
                  .run = manifest->run.id,
                  .keep = manifest->cause == SAVE_REGULAR ? session->keep : 0,
                  .best_step = best_step != 0 ? best_step : session->spared_step}};
}

bool session_can_retry_save(enum status status)
{
    return status == STATUS_IO || status == STATUS_NO_MEMORY;
}

static enum status note_match(void *save_id, const struct manifest *manifest, struct error *err)
{
    (void)err;
    return manifest->save_id == *(const uint64_t *)save_id ? STATUS_OK : STATUS_END;
}

/* A manifest that reached any disk makes the checkpoint real, so all servers keep its rows. */
static enum status clean_up(struct session *session, struct pending_save *pending,
                            struct error *err)
{
    struct manifest *manifest = &pending->manifest;
    TRY(session_release(session, manifest->step, err));
    bool is_real = pending->encoded.size > 0 &&
                   session_try_checkpoints(session, session->join.dir, &manifest->step, false,
                                           note_match, &manifest->save_id, err) == STATUS_OK;
    if (is_real) {
        TRY(manifest_decode(buffer_bytes(&pending->encoded), &session->half_committed, err));
    }
    struct message request = {.type = MESSAGE_SWEEP,
                              .sweep.spared_save = is_real ? manifest->save_id : 0};
    return session_call(session, &request, err);
}

/* Before the next sweep, which would take its rows from the disks that lack its manifest. */
static void finish_commit(struct session *session, uint64_t next_step)
{
    struct manifest *manifest = &session->half_committed;
    struct message commit = {.type = MESSAGE_COMMIT,
                             .commit.manifest = buffer_bytes(&manifest->encoded)};
    struct error cause;
    if (manifest->save_id != 0 && manifest->step < next_step &&
        session_call(session, &commit, &cause) == STATUS_IO) {
        log_warning("step-%" PRIu64 " is lost: %s", manifest->step, cause.message);
    }
    manifest_fini(manifest);
}

/* Whatever keeps copies from being restored will meet the caller again, if it matters. */
static void tolerate_restoring(enum status status, const struct error *cause)
{
    if (session_can_retry_save(status)) {
        log_warning("cannot restore the copies of checkpoints: %s", cause->message);
    }
}

/* The older checkpoints go only once the newest has its copies, and only those that stay get theirs
 * back. A last save has no time for them, and after a failure they would meet the same. */
static enum status tidy_up(struct session *session, const struct pending_save *pending,
                           struct error *err)
{
    const struct manifest *newest = &session->last_save;
    struct error cause;
    if (!pending->was_copied && session->link->servers > 1) {
        tolerate_restoring(session_restore_checkpoint(session, newest, &cause), &cause);
    }
    struct message request = sweep_after(session, newest);
    if ((!pending->was_copied || pending->lacks_copies) &&
        session_find_copied(session, session->join.dir, newest->step, &request.sweep.copied_step,
                            &cause) != STATUS_OK) {
        request.sweep.keep = 0; /* The sweep must still end the save. */
    }
    request.sweep.replaced_step = pending->replaced_step;
    request.sweep.was_interrupted = pending->reason == REASON_INTERRUPTED;
    enum status status = session_call(session, &request, err);
    if (status == STATUS_OK && pending->reason <= REASON_FINISHED && !pending->lacks_copies) {
        tolerate_restoring(session_restore_all(session, newest, &cause), &cause);
    }
    return status;
}

/* STATUS_MOVED if the servers have changed meanwhile. */
static enum status try_to_save(struct session *session, enum save_reason reason,
                               struct saved *saved, struct error *err)
{
    struct pending_save pending = {.manifest.finished = reason == REASON_FINISHED,
                                   .reason = reason};
    bool was_ending = session->is_ending;
    session->is_ending |= reason != REASON_ON_THE_WAY;
    struct error after;
    *saved = (struct saved){0};
    link_plan(session->link, &pending.plan, true);
    /* The best step must still be there for a second try. */
    pending.stays_held =
        pending.plan.may_change && session->validation.best_step == BEST_IS_NEXT_SAVE;
    session->routing = pending.plan.routing;
    enum status status = save(session, &pending, saved, err);
    session->routing = 0;
    if (status == STATUS_OK && pending.stays_held && !pending.manifest.finished) {
        status = session_release(session, pending.manifest.step, err);
    }
    enum status tidied = STATUS_OK;
    finish_commit(session, pending.manifest.step);
    if (status == STATUS_OK) {
        tidied = tidy_up(session, &pending, &after);
    } else if (session_can_retry_save(status)) {
        tidied = clean_up(session, &pending, &after);
    }
    /* Anything worse will meet the caller again at its next request. */
    if (session_can_retry_save(tidied)) {
        log_warning("cannot clear out old checkpoint files: %s", after.message);
    }
    session->is_ending = was_ending;
    link_end_save(session->link, status == STATUS_OK && saved->is_new ? &pending.plan : NULL);
    manifest_fini(&pending.found);
    buffer_fini(&pending.marks);
    buffer_fini(&pending.files);
    buffer_fini(&pending.bases);
    buffer_fini(&pending.servers);
    buffer_fini(&pending.tables);
    buffer_fini(&pending.checksums);
    buffer_fini(&pending.encoded);
    return status;
}

enum status session_save(struct session *session, enum save_reason reason, struct saved *saved,
                         struct error *err)
{
    enum status status;
    while ((status = try_to_save(session, reason, saved, err)) == STATUS_MOVED) {
        log_info("the job's servers have changed, so the checkpoint is begun again");
    }
    return status;
}

enum status session_seal(struct session *session, const struct manifest *manifest,
                         struct error *err)
{
    struct message commit = {.type = MESSAGE_COMMIT,
                             .commit = {buffer_bytes(&manifest->encoded), .is_finished = true}};
    TRY(session_call(session, &(struct message){.type = MESSAGE_STATE}, err));
    const struct job_state *state = &session->call->replies[0]->state;
    if (state->phase == PHASE_RUNNING && state->run != manifest->run.id && state->step > 0) {
        log_warning("the servers held %" PRIu64
                    " steps of a run that --fresh began, which are dropped",
                    state->step);
    }
    TRY(session_call(session, &commit, err));
    TRY(session_restore_checkpoint(session, manifest, err));
    struct message request = sweep_after(session, manifest);
    request.sweep.is_finished = true;
    TRY(session_find_copied(session, session->join.dir, manifest->step, &request.sweep.copied_step,
                            err));
    TRY(session_call(session, &request, err));
    return session_restore_all(session, manifest, err);
}
