#include "common/base/atomic_file.h"

#include "common/base/hash.h"
#include "common/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OPEN_FOLDERS_MAX = 4
};

static enum status name_temporary(struct atomic_file *output, const char *path, struct error *err)
{
    output->fd = -1;
    output->is_in_place = false;
    if (!path_resolve(NULL, path, output->path)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot write %s", path);
    }
    snprintf(output->temporary, sizeof output->temporary, "%s.%08" PRIx64 ".tmp", output->path,
             hash_unique_token() >> 32);
    return STATUS_OK;
}

enum status atomic_file_open(struct atomic_file *output, const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        return FAIL(err, STATUS_INVALID, "cannot write %s: it is not a regular file", path);
    }
    TRY(name_temporary(output, path, err));
    output->fd = open(output->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return output->fd >= 0 ? STATUS_OK : FAIL_ERRNO(err, STATUS_INVALID, "cannot write %s", path);
}

enum status atomic_file_open_output(struct atomic_file *output, const char *path, struct error *err)
{
    struct stat info;
    if (path != NULL && (stat(path, &info) != 0 || S_ISREG(info.st_mode))) {
        return atomic_file_open(output, path, err);
    }
    *output = (struct atomic_file){.fd = path == NULL ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                                      : open(path, O_WRONLY | O_CLOEXEC)};
    TEXT_COPY(output->path, path == NULL ? "standard output" : path);
    return output->fd >= 0 ? STATUS_OK
                           : FAIL_ERRNO(err, STATUS_INVALID, "cannot write %s", output->path);
}

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    bool is_empty = true;
    for (const struct dirent *entry; is_empty && (entry = readdir(folder)) != NULL;) {
        is_empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    }
    closedir(folder);
    return is_empty;
}

enum status atomic_file_open_folder(struct atomic_file *output, const char *path, struct error *err)
{
    if (access(path, F_OK) == 0 && !is_empty_folder(path)) {
        return FAIL(err, STATUS_INVALID, "%s exists; name a new folder, or an empty one", path);
    }
    TRY(name_temporary(output, path, err));
    return mkdir(output->temporary, 0777) == 0
               ? STATUS_OK
               : FAIL_ERRNO(err, STATUS_INVALID, "cannot write %s", path);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    remove(path);
    return 0;
}

void atomic_file_discard(struct atomic_file *output)
{
    if (output->fd >= 0) {
        close(output->fd);
    }
    if (output->temporary[0] != '\0') {
        nftw(output->temporary, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
    }
}

/* A folder that may only be written cannot be synced, nor can one on some network file systems. */
static enum status sync_parent(const char *path, struct error *err)
{
    char parent[PATH_MAX];
    TEXT_COPY(parent, path);
    strrchr(parent, '/')[1] = '\0';
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_done = fd < 0 ? errno == EACCES : file_sync_close(fd) || errno == EINVAL;
    return is_done ? STATUS_OK : FAIL_ERRNO(err, STATUS_IO, "cannot sync %s", parent);
}

static enum status put_in_place(struct atomic_file *output, struct error *err)
{
    int fd = output->fd;
    output->fd = -1;
    if ((fd >= 0 && !file_sync_close(fd)) ||
        renameat(AT_FDCWD, output->temporary, AT_FDCWD, output->path) != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot write %s", output->path);
    }
    output->is_in_place = true;
    return sync_parent(output->path, err);
}

enum status atomic_file_close(struct atomic_file *output, enum status status, struct error *err)
{
    bool is_stream = output->temporary[0] == '\0';
    status = status == STATUS_OK && !is_stream ? put_in_place(output, err) : status;
    if (status != STATUS_OK || is_stream) {
        atomic_file_discard(output);
    }
    return status;
}

enum status atomic_file_append(const struct atomic_file *output, struct bytes bytes,
                               struct error *err)
{
    return file_write_all(output->fd, bytes.data, bytes.size)
               ? STATUS_OK
               : FAIL_ERRNO(err, STATUS_IO, "cannot write %s", output->path);
}

enum status atomic_file_write(const struct atomic_file *output, uint64_t *offset,
                              struct bytes bytes, struct error *err)
{
    if (lseek(output->fd, (off_t)*offset, SEEK_SET) < 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot write %s", output->path);
    }
    *offset += bytes.size;
    return atomic_file_append(output, bytes, err);
}

enum status atomic_file_read(const struct atomic_file *output, uint64_t *offset, void *data,
                             size_t size, struct error *err)
{
    size_t got;
    if (lseek(output->fd, (off_t)*offset, SEEK_SET) < 0 ||
        !file_read_some(output->fd, data, size, &got)) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot read %s", output->temporary);
    }
    *offset += size;
    return got == size ? STATUS_OK : FAIL(err, STATUS_IO, "%s was cut short", output->temporary);
}

enum status atomic_file_flush(const struct atomic_file *output, uint64_t *offset,
                              struct buffer *buffer, struct error *err)
{
    TRY(buffer->failed ? FAIL_NO_MEMORY(err)
                       : atomic_file_write(output, offset, buffer_bytes(buffer), err));
    buffer_clear(buffer);
    return STATUS_OK;
}
