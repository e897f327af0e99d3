#include "common/shard/copier.h"

#include "common/base/text.h"
#include "common/checkpoint/directory.h"
#include "common/checkpoint/share_copy.h"
#include "common/shard/copy_stream.h"
#include "common/shard/saver.h"

#include <stdio.h>

enum {
    DEPTH_MAX = 2
};

struct copier {
    struct shard *shard;
    const struct message *message;
    uint64_t generation; /* The job's, when the request came. */
    uint64_t changes;    /* Likewise, of its servers. */
    struct manifest manifest;
    struct folder dir;
    char path[DIR_BYTES]; /* Of `dir`, as other servers know it. */
    struct peer_set peers;
    struct copy_stream stream;
};

/* A load waits for the disk lock, so a new generation calls the work off. */
static enum status check_copy_wanted(void *context, struct error *err)
{
    const struct copier *copier = context;
    const struct ledger *ledger = &copier->shard->ledger;
    const _Atomic bool *stop = copier->message->stop;
    shard_lock(copier->shard);
    bool is_wanted = ledger->generation == copier->generation && ledger->phase != PHASE_FAILED;
    bool has_moved = copier->shard->ownership.changes != copier->changes;
    shard_unlock(copier->shard);
    if (has_moved) {
        return FAIL(err, STATUS_MOVED, "the job's servers have changed");
    }
    return is_wanted && (stop == NULL || !*stop)
               ? STATUS_OK
               : FAIL(err, STATUS_STALE, "the copying was called off");
}

static enum status open_copy(void *context, struct rows_file *file, const struct rows_key *key,
                             struct error *err)
{
    struct copier *copier = context;
    return copy_stream_open(&copier->stream, file, &copier->dir, key, err);
}

static enum status enter_directory(struct copier *copier, struct error *err)
{
    const struct shard *shard = copier->shard;
    uint64_t depth = copier->message->copy.depth;
    if (snprintf(copier->path, sizeof copier->path, "%s%s%s", shard->job.dir,
                 depth > 0 ? "/" PREVIOUS_NAME : "",
                 depth > 1 ? "/" PREVIOUS_NAME : "") >= (int)sizeof copier->path) {
        return FAIL(err, STATUS_IO, "the path %s is too long", copier->path);
    }
    return folder_open(&copier->dir, shard->host.root, copier->path, true, err);
}

static enum status restore_share(struct copier *copier, size_t share, struct error *err)
{
    struct share_restore restore = {.manifest = &copier->manifest,
                                    .share = share,
                                    .server = copier->shard->job.shard,
                                    .stop = copier->message->stop,
                                    .open = open_copy,
                                    .context = copier};
    copier->stream.own_identity =
        share_copy_inspect(&copier->dir, &copier->manifest, share).identity;
    return share_copy_restore(&copier->dir, &restore, err);
}

/* Goes on past a share that fails, and returns the last failure. */
static enum status restore_shares(struct copier *copier, struct error *err)
{
    const struct copy_request *request = &copier->message->copy;
    enum status result = STATUS_OK;
    struct copy_task task;
    for (size_t at = 0; at + sizeof task <= request->tasks.size; at += sizeof task) {
        memcpy(&task, (const uint8_t *)request->tasks.data + at, sizeof task);
        struct error cause;
        enum status status = task.server == request->shard && task.share < copier->manifest.shards
                                 ? restore_share(copier, task.share, &cause)
                                 : STATUS_OK;
        if (status != STATUS_OK) {
            result = FAIL(err, status, "%s", cause.message);
        }
    }
    return result;
}

static enum status make_copies(struct copier *copier, struct error *err)
{
    TRY(enter_directory(copier, err));
    /* First, since a sweep removes rows that have no manifest beside them. */
    if (copier->message->copy.commits) {
        TRY(directory_commit(&copier->dir, &copier->manifest, copier->shard->job.shard, err));
    }
    return restore_shares(copier, err);
}

static enum status serve_copy(struct copier *copier, const struct request *request,
                              struct reply *reply, struct error *err)
{
    if (request->message->copy.depth > DEPTH_MAX) {
        return FAIL(err, STATUS_PROTOCOL, "a folder's depth is out of range");
    }
    TRY(manifest_decode(request->message->copy.manifest, &copier->manifest, err));
    enum status status = shard_check_writable(copier->shard, request, err);
    if (status == STATUS_OK) {
        status = make_copies(copier, err);
    } else if (status != STATUS_IO) {
        return status;
    }
    if (status != STATUS_OK && status != STATUS_STALE && status != STATUS_MOVED) {
        TEXT_COPY(reply->message.copy_reply.trouble, err->message);
        return STATUS_OK;
    }
    return status;
}

enum status shard_copy(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err)
{
    struct copier copier = {.shard = shard, .message = request->message, .dir.fd = -1};
    struct copy_sources from = request->message->copy.from;
    copier.peers =
        (struct peer_set){.dialer = shard->host.dialer,
                          .addresses = from.addresses,
                          .deadline_ms = MIN_OF(shard->job.deadline_ms, SPARE_PEER_DEADLINE_MS),
                          .patience_ms = 2 * shard->job.deadline_ms,
                          .cancel = {check_copy_wanted, &copier}};
    copier.stream = (struct copy_stream){
        .dir = copier.path, .from = from, .ask = copy_stream_ask_peers, .context = &copier.peers};
    shard_lock(shard);
    copier.generation = shard->ledger.generation;
    copier.changes = shard->ownership.changes;
    shard_unlock(shard);

    pthread_mutex_lock(&shard->disk_lock);
    enum status status = serve_copy(&copier, request, reply, err);
    pthread_mutex_unlock(&shard->disk_lock);
    peer_set_fini(&copier.peers);
    folder_close(&copier.dir);
    manifest_fini(&copier.manifest);
    return status;
}
