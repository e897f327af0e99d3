#include "common/checkpoint/directory.h"

#include "common/checkpoint/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LISTINGS_MAX = 16
};

static enum status read_manifest_file(const struct folder *step, struct buffer *bytes,
                                      struct error *err)
{
    int fd;
    TRY(folder_open_file(step, MANIFEST_NAME, O_RDONLY, &fd, err));
    struct stat info;
    enum status status = STATUS_OK;
    size_t size = fstat(fd, &info) == 0 ? MIN_OF((size_t)info.st_size, MANIFEST_BYTES_MAX) : 0;
    if (!buffer_reserve(bytes, size)) {
        status = FAIL_NO_MEMORY(err);
    } else if (!file_read_some(fd, bytes->data, size, &bytes->size)) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot read %s/" MANIFEST_NAME, step->path);
    }
    close(fd);
    return status;
}

enum status directory_walk_rows(const struct folder *step, void *context,
                                bool (*visit)(void *context, int share_fd, const char *name),
                                struct error *err)
{
    struct buffer shares = {0};
    struct buffer files = {0};
    enum status status = folder_list(step, &shares, err);
    for (const char *name = NULL; status == STATUS_OK && (name = names_next(&shares, name));) {
        struct folder share;
        if (!is_share_name(name) || folder_enter(&share, step, name, false, err) != STATUS_OK) {
            continue;
        }
        status = folder_list(&share, &files, err);
        uint64_t save_id;
        for (const char *file = NULL; status == STATUS_OK && (file = names_next(&files, file));) {
            if (is_rows_name(file, &save_id) && !visit(context, share.fd, file)) {
                status = FAIL_ERRNO(err, STATUS_IO, "cannot remove %s/%s", share.path, file);
            }
        }
        folder_close(&share);
    }
    buffer_fini(&shares);
    buffer_fini(&files);
    return status;
}

static bool note_rows(void *found, int share_fd, const char *name)
{
    (void)share_fd, (void)name;
    *(bool *)found = true;
    return true;
}

enum status directory_read_step(const struct folder *step, uint64_t number,
                                struct manifest *manifest, struct error *err)
{
    struct buffer bytes = {0};
    enum status status = read_manifest_file(step, &bytes, err);
    /* Someone else's file of this name has neither the magic nor any rows beside it. */
    bool is_ours = manifest_has_magic(buffer_bytes(&bytes));
    if (status == STATUS_OK && !is_ours) {
        status = directory_walk_rows(step, &is_ours, note_rows, err);
        status = status == STATUS_OK && !is_ours ? STATUS_END : status;
    }
    if (status == STATUS_OK) {
        status = manifest_decode(buffer_bytes(&bytes), manifest, err);
        if (status == STATUS_OK && manifest->step != number) {
            status = FAIL(err, STATUS_CORRUPT, "it belongs in %s", step_name(manifest->step).text);
        }
        if (status != STATUS_OK) {
            error_prefix(err, "%s/" MANIFEST_NAME, step->path);
        }
    }
    buffer_fini(&bytes);
    return status;
}

enum status directory_read_manifest(const struct folder *dir, uint64_t step,
                                    struct manifest *manifest, struct error *err)
{
    struct folder folder;
    *manifest = (struct manifest){0};
    TRY(folder_enter(&folder, dir, step_name(step).text, false, err));
    enum status status = directory_read_step(&folder, step, manifest, err);
    folder_close(&folder);
    return status;
}

void steps_sort(struct buffer *steps)
{
    uint64_t *items = (uint64_t *)steps->data;
    size_t count = steps->size / sizeof *items;
    size_t kept = 0;
    if (count > 0) {
        qsort(items, count, sizeof *items, compare_uint64);
    }
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || items[i] != items[kept - 1]) {
            items[kept++] = items[i];
        }
    }
    steps->size = kept * sizeof *items;
}

enum status directory_all_steps(const struct folder *dir, struct buffer *steps, struct error *err)
{
    struct buffer names = {0};
    buffer_clear(steps);
    enum status status = folder_list(dir, &names, err);
    for (const char *name = NULL; status == STATUS_OK && (name = names_next(&names, name));) {
        uint64_t step;
        if (is_step_name(name, &step)) {
            buffer_append(steps, &step, sizeof step);
        }
    }
    buffer_fini(&names);
    steps_sort(steps);
    return steps->failed ? FAIL_NO_MEMORY(err) : status;
}

static void append_committed(const struct folder *dir, const struct buffer *all,
                             struct buffer *steps)
{
    const uint64_t *items = (const uint64_t *)all->data;
    for (size_t i = 0; i < all->size / sizeof *items; i++) {
        struct manifest manifest;
        struct error unused;
        if (directory_read_manifest(dir, items[i], &manifest, &unused) != STATUS_END) {
            buffer_append(steps, &items[i], sizeof *items);
        }
        manifest_fini(&manifest);
    }
}

/* A running job may commit one checkpoint and prune another between two of these reads, so that
 * neither is seen. There is none only if two listings in a row agree. */
enum status directory_steps(const struct folder *dir, struct buffer *steps, struct error *err)
{
    struct buffer listings[2] = {0};
    enum status status = STATUS_OK;
    buffer_clear(steps);
    for (int i = 0; i < LISTINGS_MAX && steps->size == 0; i++) {
        status = directory_all_steps(dir, &listings[i % 2], err);
        if (status != STATUS_OK) {
            break;
        }
        append_committed(dir, &listings[i % 2], steps);
        if (bytes_equal(buffer_bytes(&listings[0]), buffer_bytes(&listings[1]))) {
            break;
        }
    }
    buffer_fini(&listings[0]);
    buffer_fini(&listings[1]);
    return steps->failed ? FAIL_NO_MEMORY(err) : status;
}

void directory_runs(const struct folder *dir, const struct buffer *steps, struct buffer *runs)
{
    const uint64_t *items = (const uint64_t *)steps->data;
    for (size_t i = 0; i < steps->size / sizeof *items; i++) {
        struct manifest manifest;
        struct error unused;
        bool is_whole = directory_read_manifest(dir, items[i], &manifest, &unused) == STATUS_OK;
        buffer_append(runs, &(uint64_t){is_whole ? manifest.run.id : RUN_UNKNOWN}, sizeof *items);
        manifest_fini(&manifest);
    }
}

bool directory_is_replacing(const struct folder *dir)
{
    return faccessat(dir->fd, REPLACING_NAME, F_OK, 0) == 0;
}

enum status directory_set_replacing(const struct folder *dir, bool is_replacing, struct error *err)
{
    if (is_replacing) {
        int fd;
        TRY(folder_open_file(dir, REPLACING_NAME, O_WRONLY | O_CREAT, &fd, err));
        close(fd);
    } else if (unlinkat(dir->fd, REPLACING_NAME, 0) != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot remove %s/" REPLACING_NAME, dir->path);
    }
    return folder_sync(dir, err);
}

static enum status write_manifest(const struct folder *step, const struct manifest *manifest,
                                  size_t shard, struct error *err)
{
    struct file_name temporary = temporary_name(manifest->save_id, shard);
    int fd;
    TRY(folder_open_file(step, temporary.text, O_WRONLY | O_CREAT | O_TRUNC, &fd, err));
    enum status status = STATUS_OK;
    if (!file_write_all(fd, manifest->encoded.data, manifest->encoded.size)) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot write %s/%s", step->path, temporary.text);
        close(fd);
    } else if (!file_sync_close(fd)) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot sync %s/%s", step->path, temporary.text);
    } else if (renameat(step->fd, temporary.text, step->fd, MANIFEST_NAME) != 0) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot rename %s/%s", step->path, temporary.text);
    }
    if (status != STATUS_OK) {
        unlinkat(step->fd, temporary.text, 0);
    }
    return status;
}

enum status directory_commit(const struct folder *dir, const struct manifest *manifest,
                             size_t shard, struct error *err)
{
    struct folder step;
    TRY(folder_enter(&step, dir, step_name(manifest->step).text, true, err));
    struct buffer present = {0};
    enum status status = read_manifest_file(&step, &present, err);
    if (status != STATUS_OK ||
        !bytes_equal(buffer_bytes(&present), buffer_bytes(&manifest->encoded))) {
        status = write_manifest(&step, manifest, shard, err);
    }
    if (status == STATUS_OK) {
        status = folder_sync(&step, err);
    }
    buffer_fini(&present);
    folder_close(&step);
    return status;
}
