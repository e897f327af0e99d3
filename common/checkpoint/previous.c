#include "common/checkpoint/previous.h"

#include "common/checkpoint/directory.h"
#include "common/checkpoint/layout.h"
#include "common/checkpoint/sweep.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum {
    COPY_BYTES = 1 << 30
};

/* For a disk with no hard links. The copy is made under a temporary name in `step`, which a
 * sweep clears away if it is cut short. */
static enum status copy_file(const struct folder *from, const struct folder *step,
                             const struct folder *to, const char *name, size_t shard,
                             struct error *err)
{
    struct file_name temporary = temporary_name(0, shard);
    int source;
    int copy;
    TRY(folder_open_file(from, name, O_RDONLY, &source, err));
    enum status status =
        folder_open_file(step, temporary.text, O_WRONLY | O_CREAT | O_TRUNC, &copy, err);
    if (status == STATUS_OK) {
        ssize_t copied;
        while ((copied = sendfile(copy, source, NULL, COPY_BYTES)) > 0) {
        }
        bool is_done = file_sync_close(copy) && copied == 0 &&
                       renameat(step->fd, temporary.text, to->fd, name) == 0;
        if (!is_done) {
            status =
                FAIL_ERRNO(err, STATUS_IO, "cannot copy %s/%s to %s", from->path, name, to->path);
            unlinkat(step->fd, temporary.text, 0);
        }
    }
    close(source);
    return status;
}

struct keeping {
    const struct manifest *manifest;
    struct folder from, to; /* The folders of its step. */
    size_t shard;           /* This server's number. */
};

static enum status keep_share(const struct keeping *keeping, size_t shard, size_t table,
                              struct error *err)
{
    const struct manifest *manifest = keeping->manifest;
    struct file_name share = share_name(manifest->schema.tables[table].name, shard);
    struct folder from;
    struct folder to = {.fd = -1};
    enum status status = folder_enter(&from, &keeping->from, share.text, false, err);
    if (status == STATUS_OK) {
        status = folder_enter(&to, &keeping->to, share.text, true, err);
    }
    size_t files = manifest_chain_length(manifest, shard, table);
    for (size_t i = 0; status == STATUS_OK && i < files; i++) {
        struct file_name name = rows_name(manifest_chain_file(manifest, shard, table, i).save_id);
        if (linkat(from.fd, name.text, to.fd, name.text, 0) != 0 &&
            faccessat(to.fd, name.text, F_OK, 0) != 0) {
            status = copy_file(&from, &keeping->to, &to, name.text, keeping->shard, err);
        }
    }
    if (status == STATUS_OK) {
        status = folder_sync(&to, err);
    }
    folder_close(&to);
    folder_close(&from);
    return status == STATUS_END ? STATUS_OK : status; /* The share is on another disk. */
}

static enum status keep_step(const struct folder *dir, const struct folder *previous,
                             const struct manifest *manifest, size_t shard, struct error *err)
{
    struct keeping keeping = {manifest, {.fd = -1}, {.fd = -1}, shard};
    struct file_name step = step_name(manifest->step);
    enum status status = folder_enter(&keeping.from, dir, step.text, false, err);
    if (status == STATUS_OK) {
        status = folder_enter(&keeping.to, previous, step.text, true, err);
    }
    size_t tables = manifest->schema.count;
    for (size_t share = 0; status == STATUS_OK && share < manifest->shards * tables; share++) {
        status = keep_share(&keeping, share / tables, share % tables, err);
    }
    folder_close(&keeping.to);
    folder_close(&keeping.from);
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    return directory_commit(previous, manifest, shard, err);
}

enum status previous_add(const struct folder *dir, const struct manifest *manifest, size_t shard,
                         struct error *err)
{
    struct folder previous;
    TRY(folder_enter(&previous, dir, PREVIOUS_NAME, true, err));
    enum status status = keep_step(dir, &previous, manifest, shard, err);
    folder_close(&previous);
    return status;
}

enum status previous_sweep(const struct folder *dir, struct bytes kept_steps, struct error *err)
{
    struct folder previous;
    TRY(folder_enter(&previous, dir, PREVIOUS_NAME, true, err));
    struct sweep sweep = {.kept_steps = kept_steps, .removes_later = true};
    enum status status = sweep_run(&sweep, &previous, err);
    folder_close(&previous);
    return status;
}

bool is_previous(const struct folder *dir)
{
    const char *slash = strrchr(dir->path, '/');
    return slash != NULL && strcmp(slash + 1, PREVIOUS_NAME) == 0;
}

bool has_previous(const struct folder *dir)
{
    return faccessat(dir->fd, PREVIOUS_NAME, F_OK, 0) == 0;
}

bool previous_open_parent(struct folder *parent, const struct folder *dir, const char *root)
{
    if (!is_previous(dir)) {
        return false;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)(strlen(dir->path) - strlen(PREVIOUS_NAME)),
             dir->path);
    struct error unused;
    return folder_open(parent, root, path, false, &unused) == STATUS_OK;
}

static bool has_checkpoint(const struct folder *dir, const struct manifest *wanted)
{
    struct manifest found = {0};
    struct error unused;
    bool has = dir->fd >= 0 &&
               directory_read_manifest(dir, wanted->step, &found, &unused) == STATUS_OK &&
               found.save_id == wanted->save_id;
    manifest_fini(&found);
    return has;
}

void previous_locate(struct folder *dir, const char *root, const struct manifest *manifest)
{
    struct folder parent;
    if (!previous_open_parent(&parent, dir, root)) {
        return;
    }
    if (!has_checkpoint(dir, manifest) && has_checkpoint(&parent, manifest)) {
        folder_close(dir);
        *dir = parent;
    } else {
        folder_close(&parent);
    }
}
