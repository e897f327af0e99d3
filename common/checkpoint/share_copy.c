#include "common/checkpoint/share_copy.h"

#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* If there is no such folder, `child` is closed, and so has nothing in it. */
static void enter_if_there(struct folder *child, const struct folder *parent, struct file_name name)
{
    struct error unused;
    child->fd = -1;
    if (parent->fd >= 0) {
        (void)!folder_enter(child, parent, name.text, false, &unused);
    }
}

static bool has_file(const struct folder *folder, const char *name, struct stat *info)
{
    return folder->fd >= 0 && fstatat(folder->fd, name, info, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_marked(const struct folder *step, size_t share)
{
    return has_file(step, damage_mark_name(share).text, &(struct stat){0});
}

static struct file_name folder_of(const struct rows_key *key)
{
    return share_name(key->manifest->schema.tables[key->table].name, key->shard);
}

static struct base_entry entry_at(const struct rows_key *key)
{
    return manifest_chain_file(key->manifest, key->shard, key->table, key->index);
}

/* All clients of a network file system see the same inode and time, though not the same device. A
 * copy has another inode, even if it keeps the time. */
static uint64_t identity_of(const struct stat *info)
{
    uint64_t traits[] = {info->st_ino, (uint64_t)info->st_mtim.tv_sec,
                         (uint64_t)info->st_mtim.tv_nsec};
    return hash_bytes(traits, sizeof traits, 0) | 1;
}

struct share_copy share_copy_inspect(const struct folder *dir, const struct manifest *manifest,
                                     size_t share)
{
    struct folder step;
    enter_if_there(&step, dir, step_name(manifest->step));
    uint64_t identity = 0;
    bool is_partial = false;
    bool is_damaged = is_marked(&step, share);
    for (size_t t = 0; t < manifest->schema.count; t++) {
        struct rows_key key = {manifest, t, share, 0};
        struct folder folder;
        enter_if_there(&folder, &step, folder_of(&key));
        for (; key.index < manifest_chain_length(manifest, share, t); key.index++) {
            struct base_entry entry = entry_at(&key);
            struct stat info;
            if (has_file(&folder, rows_name(entry.save_id).text, &info)) {
                identity = identity_of(&info);
                is_damaged |= !S_ISREG(info.st_mode) || (uint64_t)info.st_size != entry.file.bytes;
            } else {
                is_partial = true;
            }
        }
        folder_close(&folder);
    }
    folder_close(&step);
    enum copy_state state = identity == 0 ? COPY_ABSENT
                            : is_damaged  ? COPY_DAMAGED
                            : is_partial  ? COPY_PARTIAL
                                          : COPY_WHOLE;
    return (struct share_copy){state, identity};
}

struct share_copy share_copy_inspect_manifest(const struct folder *dir,
                                              const struct manifest *manifest)
{
    struct folder step;
    enter_if_there(&step, dir, step_name(manifest->step));
    struct share_copy copy = {COPY_ABSENT, 0};
    struct stat info;
    if (has_file(&step, MANIFEST_NAME, &info)) {
        struct manifest found = {0};
        struct error unused;
        bool is_whole = directory_read_step(&step, manifest->step, &found, &unused) == STATUS_OK &&
                        found.save_id == manifest->save_id;
        copy = (struct share_copy){is_whole ? COPY_WHOLE : COPY_DAMAGED, identity_of(&info)};
        manifest_fini(&found);
    }
    folder_close(&step);
    return copy;
}

bool share_copy_has_file(const struct folder *dir, const struct rows_key *key)
{
    struct folder step;
    struct folder folder;
    enter_if_there(&step, dir, step_name(key->manifest->step));
    enter_if_there(&folder, &step, folder_of(key));
    bool has = has_file(&folder, rows_name(entry_at(key).save_id).text, &(struct stat){0});
    folder_close(&folder);
    folder_close(&step);
    return has;
}

void share_copy_mark(const struct folder *dir, const struct manifest *manifest, size_t share,
                     bool is_damaged)
{
    struct folder step;
    enter_if_there(&step, dir, step_name(manifest->step));
    struct file_name name = damage_mark_name(share);
    struct error unused;
    int fd;
    if (step.fd >= 0 && is_damaged &&
        folder_open_file(&step, name.text, O_WRONLY | O_CREAT, &fd, &unused) == STATUS_OK) {
        close(fd);
    } else if (!is_damaged && is_marked(&step, share)) {
        unlinkat(step.fd, name.text, 0);
    }
    folder_close(&step);
}

bool share_copy_is_marked(const struct folder *dir, const struct manifest *manifest, size_t share)
{
    struct folder step;
    enter_if_there(&step, dir, step_name(manifest->step));
    bool has_mark = is_marked(&step, share);
    folder_close(&step);
    return has_mark;
}

struct restoring {
    const struct share_restore *restore;
    const struct folder *dir;
    struct folder step, folder; /* The second is the share's, for one table. */
    struct buffer steps;
    bool is_marked;
};

/* Without a mark, the right size will do: a file gets its name only once it is whole. */
static bool is_sound(const struct folder *folder, const struct rows_key *key)
{
    struct base_entry entry = entry_at(key);
    struct stat info;
    return has_file(folder, rows_name(entry.save_id).text, &info) && S_ISREG(info.st_mode) &&
           (uint64_t)info.st_size == entry.file.bytes;
}

/* Gives the temporary name to the file as another checkpoint of its chain has it. */
static bool link_from_other_step(const struct restoring *restoring, const struct rows_key *key,
                                 const char *temporary)
{
    const uint64_t *steps = (const uint64_t *)restoring->steps.data;
    struct base_entry entry = entry_at(key);
    bool is_linked = false;
    bool is_suspect = false; /* The other steps' links lead to the same file. */
    for (size_t i = restoring->steps.size / sizeof *steps;
         !is_linked && !is_suspect && i-- > 0 && steps[i] >= entry.step;) {
        struct folder step;
        struct folder folder;
        enter_if_there(&step, restoring->dir, step_name(steps[i]));
        enter_if_there(&folder, &step, folder_of(key));
        bool is_there = is_sound(&folder, key);
        is_suspect = is_there && is_marked(&step, key->shard);
        is_linked =
            is_there && !is_suspect &&
            linkat(folder.fd, rows_name(entry.save_id).text, restoring->step.fd, temporary, 0) == 0;
        folder_close(&folder);
        folder_close(&step);
    }
    return is_linked;
}

static enum status fetch_file(const struct restoring *restoring, const struct rows_key *key,
                              struct file_name temporary, struct error *err)
{
    const struct share_restore *restore = restoring->restore;
    struct rows_file file = {.folder.fd = -1, .fd = -1};
    enum status status = restore->open(restore->context, &file, key, err);
    if (status == STATUS_OK) {
        status = rows_file_copy(&file, &restoring->step, temporary, err);
    }
    rows_file_close(&file);
    return status;
}

static enum status restore_file(const struct restoring *restoring, const struct rows_key *key,
                                struct error *err)
{
    const struct share_restore *restore = restoring->restore;
    if (is_sound(&restoring->folder, key) &&
        (!restoring->is_marked ||
         chain_verify_file(restoring->dir, key, restore->stop, err) == STATUS_OK)) {
        return STATUS_OK;
    }
    struct file_name name = rows_name(entry_at(key).save_id);
    struct file_name temporary = temporary_name(key->manifest->save_id, restore->server);
    /* What a crash has left under that name may be a link, which must not be written through. */
    unlinkat(restoring->step.fd, temporary.text, 0);
    bool is_linked = !restoring->is_marked && link_from_other_step(restoring, key, temporary.text);
    enum status status = is_linked ? STATUS_OK : fetch_file(restoring, key, temporary, err);
    if (status == STATUS_OK &&
        renameat(restoring->step.fd, temporary.text, restoring->folder.fd, name.text) != 0) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot put %s/%s in place", restoring->folder.path,
                            name.text);
    }
    if (status != STATUS_OK) {
        unlinkat(restoring->step.fd, temporary.text, 0);
    }
    return status;
}

static enum status restore_table(struct restoring *restoring, size_t table, struct error *err)
{
    const struct share_restore *restore = restoring->restore;
    struct rows_key key = {restore->manifest, table, restore->share, 0};
    enum status status =
        folder_enter(&restoring->folder, &restoring->step, folder_of(&key).text, true, err);
    size_t length = manifest_chain_length(key.manifest, key.shard, table);
    for (; status == STATUS_OK && key.index < length; key.index++) {
        status = restore_file(restoring, &key, err);
    }
    if (status == STATUS_OK) {
        status = folder_sync(&restoring->folder, err);
    }
    folder_close(&restoring->folder);
    return status;
}

enum status share_copy_restore(const struct folder *dir, const struct share_restore *restore,
                               struct error *err)
{
    const struct manifest *manifest = restore->manifest;
    struct restoring restoring = {.restore = restore, .dir = dir};
    TRY(folder_enter(&restoring.step, dir, step_name(manifest->step).text, true, err));
    restoring.is_marked = is_marked(&restoring.step, restore->share);
    enum status status = directory_all_steps(dir, &restoring.steps, err);
    for (size_t t = 0; status == STATUS_OK && t < manifest->schema.count; t++) {
        status = restore_table(&restoring, t, err);
    }
    if (status == STATUS_OK) {
        share_copy_mark(dir, manifest, restore->share, false);
    }
    buffer_fini(&restoring.steps);
    folder_close(&restoring.step);
    return status;
}
