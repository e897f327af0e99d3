#include "common/shard/catalog.h"

#include "common/base/text.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"
#include "common/checkpoint/lock.h"
#include "common/checkpoint/previous.h"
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
    /* `previous` is one run's, though a server that was away may still have an earlier one there.
     */
    reply->message.list_reply.is_replacing =
        was_replacing || directory_is_replacing(dir) || is_previous(dir);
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

/* Checks the files that this server would read to load the checkpoint. The first damage is a
 * failure, unless the request is for a list of it. */
static enum status verify(struct folder *dir, const char *root,
                          const struct verify_request *request, const _Atomic bool *stop,
                          struct reply *reply, struct error *err)
{
    if (request->shards > SERVERS_MAX || request->shard >= request->shards) {
        return FAIL(err, STATUS_PROTOCOL, "a shard's number is out of range");
    }
    struct manifest manifest;
    enum status status = manifest_decode(request->manifest, &manifest, err);
    if (status == STATUS_OK) {
        previous_locate(dir, root, &manifest);
    }
    size_t first;
    size_t last;
    shard_overlap(request->shard, request->shards, manifest.shards, &first, &last);
    struct buffer *damage = &reply->storage;
    size_t enough = request->lists_damage ? DAMAGE_BYTES_MAX : 1;
    for (size_t shard = first; status == STATUS_OK && shard <= last; shard++) {
        for (size_t t = 0;
             status == STATUS_OK && damage->size < enough && t < manifest.schema.count; t++) {
            status = chain_verify(dir, &manifest, t, shard, stop, damage, err);
        }
    }
    manifest_fini(&manifest);
    TRY(status);
    reply->message.verify_reply.damage = buffer_bytes(damage);
    return damage->size == 0 || request->lists_damage
               ? STATUS_OK
               : FAIL(err, STATUS_CORRUPT, "%s", (const char *)damage->data);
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
    if (request->type == MESSAGE_VERIFY) {
        status = verify(&dir, root, &about->verify, request->stop, reply, err);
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
