#include "common/shard/catalog.h"

#include "common/base/text.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"
#include "common/checkpoint/lock.h"
#include "common/checkpoint/previous.h"
#include "common/checkpoint/share_copy.h"
#include "common/checkpoint/sweep.h"
#include "common/checkpoint/vanished.h"

enum {
    DAMAGE_BYTES_MAX = 1 << 20,
    /* A server's excerpts each cost a round trip. An embedded shard's cost only memory. */
    SERVER_EXCERPT_BYTES = 1 << 20,
    EMBEDDED_EXCERPT_BYTES = 128 << 10
};

static enum status list(const struct folder *dir, struct reply *reply, struct error *err)
{
    struct vanished mark;
    TRY(vanished_read(dir, &mark, err));
    reply->message.list_reply.vanished_step = mark.step;
    reply->message.list_reply.vanished_fresh = mark.fresh;
    struct buffer steps = {0};
    struct buffer *storage = &reply->storage;
    /* Asked before and after, since a live job may begin or end a replacement meanwhile. */
    bool was_replacing = directory_is_replacing(dir);
    enum status status = directory_steps(dir, &steps, err);
    buffer_append(storage, steps.data, steps.size);
    directory_runs(dir, &steps, storage);
    /* A server that was away when a model was replaced still has that one, and an earlier one in
     * its `previous`. */
    reply->message.list_reply.is_replacing =
        was_replacing || directory_is_replacing(dir) || is_previous(dir) || has_previous(dir);
    if (!storage->failed && steps.size > 0) {
        reply->message.list_reply.steps = (struct bytes){storage->data, steps.size};
        reply->message.list_reply.runs = (struct bytes){storage->data + steps.size, steps.size};
    }
    buffer_fini(&steps);
    return storage->failed ? FAIL_NO_MEMORY(err) : status;
}

/* A damaged manifest is news for the caller, not a failure: another server may have it whole. */
static enum status read_manifest(const struct folder *dir, uint64_t step, struct reply *reply,
                                 struct error *err)
{
    struct manifest manifest;
    enum status status = directory_read_manifest(dir, step, &manifest, err);
    if (status == STATUS_OK) {
        buffer_append(&reply->storage, manifest.encoded.data, manifest.encoded.size);
        reply->message.manifest_reply.manifest = buffer_bytes(&reply->storage);
    } else if (status == STATUS_CORRUPT) {
        TEXT_COPY(reply->message.manifest_reply.damage, err->message);
        status = STATUS_OK;
    }
    manifest_fini(&manifest);
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : status;
}

/* The same for all containers of one host, whatever their names. 0 if it is unknown. */
static uint64_t machine_identity(void)
{
    char boot_id[64];
    size_t size;
    return file_read_start("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id, &size)
               ? hash_bytes(boot_id, size, 0)
               : 0;
}

static enum status locate(const struct folder *dir, const struct manifest *manifest,
                          struct reply *reply, struct error *err)
{
    for (size_t share = 0; share <= manifest->shards; share++) {
        struct share_copy copy = share < manifest->shards
                                     ? share_copy_inspect(dir, manifest, share)
                                     : share_copy_inspect_manifest(dir, manifest);
        buffer_append(&reply->storage, &copy, sizeof copy);
    }
    reply->message.locate_reply.copies = buffer_bytes(&reply->storage);
    reply->message.locate_reply.machine = machine_identity();
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

struct verifying {
    const struct folder *dir;
    const struct message *request;
    struct buffer faults, damage; /* The second has a text for each of the first. */
    bool is_damaged;              /* The share that is being read. */
};

static enum status verify_file(struct verifying *verifying, const struct rows_key *key,
                               struct error *err)
{
    enum status status = chain_verify_file(verifying->dir, key, verifying->request->stop, err);
    if (status != STATUS_CORRUPT && status != STATUS_IO) {
        return status;
    }
    struct file_fault fault = {key->shard, key->table, key->index,
                               !share_copy_has_file(verifying->dir, key)};
    const char *text = verifying->damage.size < DAMAGE_BYTES_MAX ? err->message : "";
    buffer_append(&verifying->faults, &fault, sizeof fault);
    buffer_append(&verifying->damage, text, strlen(text) + 1);
    verifying->is_damaged |= !fault.is_missing;
    return STATUS_OK;
}

static enum status verify_share(struct verifying *verifying, const struct manifest *manifest,
                                size_t share, struct error *err)
{
    verifying->is_damaged = false;
    for (size_t t = 0; t < manifest->schema.count; t++) {
        for (size_t i = 0; i < manifest_chain_length(manifest, share, t); i++) {
            TRY(verify_file(verifying, &(struct rows_key){manifest, t, share, i}, err));
        }
    }
    if (verifying->request->catalog.verify.marks_damage || !verifying->is_damaged) {
        share_copy_mark(verifying->dir, manifest, share, verifying->is_damaged);
    }
    return STATUS_OK;
}

/* Damage is news for the caller, not a failure: another server may have the file whole. */
static enum status verify(const struct folder *dir, const struct manifest *manifest,
                          const struct message *request, struct reply *reply, struct error *err)
{
    struct bytes tasks = request->catalog.verify.tasks;
    struct verifying verifying = {.dir = dir, .request = request};
    enum status status = STATUS_OK;
    struct copy_task task;
    for (size_t at = 0; status == STATUS_OK && at + sizeof task <= tasks.size; at += sizeof task) {
        memcpy(&task, (const uint8_t *)tasks.data + at, sizeof task);
        if (task.server == request->catalog.verify.shard && task.share < manifest->shards) {
            status = verify_share(&verifying, manifest, task.share, err);
        }
    }
    struct message *message = &reply->message;
    message->verify_reply.faults = buffer_bytes(&verifying.faults);
    message->verify_reply.damage = buffer_bytes(&verifying.damage);
    if (status == STATUS_OK) {
        status = verifying.faults.failed || verifying.damage.failed
                     ? FAIL_NO_MEMORY(err)
                     : reply_keep(reply, &message->verify_reply.faults,
                                  &message->verify_reply.damage, err);
    }
    buffer_fini(&verifying.faults);
    buffer_fini(&verifying.damage);
    return status;
}

/* Serves a LOCATE or a VERIFY. */
static enum status examine(struct folder *dir, const char *root, const struct message *request,
                           struct reply *reply, struct error *err)
{
    bool verifies = request->type == MESSAGE_VERIFY;
    struct manifest manifest;
    enum status status = manifest_decode(verifies ? request->catalog.verify.manifest
                                                  : request->catalog.locate.manifest,
                                         &manifest, err);
    if (status == STATUS_OK) {
        previous_locate(dir, root, &manifest);
        status = verifies ? verify(dir, &manifest, request, reply, err)
                          : locate(dir, &manifest, reply, err);
    }
    manifest_fini(&manifest);
    return status;
}

static enum status prune(const struct folder *dir, const struct prune_request *request,
                         struct reply *reply, struct error *err)
{
    struct sweep sweep = {.newest_step = request->step,
                          .spared_save = request->save_id,
                          .kept_steps = request->kept_steps};
    struct buffer locks = {0};
    enum status status = lock_for_prune(dir, &locks, err);
    if (status == STATUS_OK && !request->dry_run) {
        status = sweep_run(&sweep, dir, err);
    }
    locks_release(&locks);
    reply->message.prune_reply.files = sweep.removed_files;
    reply->message.prune_reply.bytes = sweep.freed_bytes;
    return status;
}

/* A missing file is news too: it has a size of 0, and another server may have it. */
static enum status read_rows(const struct folder *dir, const char *root,
                             const struct read_rows_request *request, struct reply *reply,
                             struct error *err)
{
    if (strchr(request->table, '/') != NULL || strlen(request->table) >= TABLE_NAME_BYTES ||
        request->shard >= SERVERS_MAX || request->offset > INT64_MAX) {
        return FAIL(err, STATUS_PROTOCOL, "a table's name, a shard or an offset is out of range");
    }
    struct rows_place place = {request->step, request->save_id, request->table, request->shard};
    size_t size_max = root == NULL ? EMBEDDED_EXCERPT_BYTES : SERVER_EXCERPT_BYTES;
    uint64_t *size = &reply->message.rows_reply.file_bytes;
    enum status status = dir->fd < 0 ? STATUS_END
                                     : rows_file_excerpt(dir, &place, request->offset, size_max,
                                                         &reply->storage, size, err);
    struct folder parent;
    if (status == STATUS_END && previous_open_parent(&parent, dir, root)) {
        status = rows_file_excerpt(&parent, &place, request->offset, size_max, &reply->storage,
                                   size, err);
        folder_close(&parent);
    }
    reply->message.rows_reply.excerpt = buffer_bytes(&reply->storage);
    return status;
}

enum status catalog_serve(const char *root, const struct message *request, struct reply *reply,
                          struct error *err)
{
    const struct catalog_request *about = &request->catalog;
    struct folder dir;
    buffer_clear(&reply->storage);
    enum status status = folder_open(&dir, root, about->dir, false, err);
    if (status != STATUS_OK && status != STATUS_END) {
        return FAIL_WRAP(err, STATUS_INVALID, "checkpoint.dir or init_from");
    }
    if (request->type == MESSAGE_LOCATE || request->type == MESSAGE_VERIFY) {
        status = examine(&dir, root, request, reply, err);
    } else if (status == STATUS_OK && request->type == MESSAGE_LIST) {
        status = list(&dir, reply, err);
    } else if (request->type == MESSAGE_READ_ROWS) {
        status = read_rows(&dir, root, &about->read_rows, reply, err);
    } else if (status == STATUS_OK && request->type == MESSAGE_PRUNE) {
        status = prune(&dir, &about->prune, reply, err);
    } else if (status == STATUS_OK) {
        status = read_manifest(&dir, about->read_manifest.step, reply, err);
    }
    folder_close(&dir);
    return status == STATUS_END ? STATUS_OK : status;
}
