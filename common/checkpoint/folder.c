#include "common/checkpoint/folder.h"

#include "common/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC
};

enum status folder_resolve(const char *root, const char *path, char resolved[PATH_MAX],
                           struct error *err)
{
    if (!path_resolve(root, path, resolved)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot use the path '%s'", path);
    }
    if (root != NULL && !path_is_inside(root, resolved)) {
        return FAIL(err, STATUS_INVALID,
                    "the path '%s' leads outside the server's root, %s; "
                    "use a path under it, or start pserver with another --root",
                    path, root);
    }
    return STATUS_OK;
}

static enum status open_resolved(struct folder *folder, const char *path, bool create,
                                 struct error *err)
{
    TEXT_COPY(folder->path, path);
    folder->fd = open(path, FOLDER_FLAGS);
    if (folder->fd >= 0) {
        return STATUS_OK;
    }
    if (errno != ENOENT || !create) {
        return FAIL_ERRNO(err, errno == ENOENT ? STATUS_END : STATUS_IO, "cannot open %s", path);
    }
    /* Find the nearest folder that exists, and make the rest from there. */
    struct folder at = {-1, ""};
    TEXT_COPY(at.path, path);
    while (at.fd < 0 && errno == ENOENT) {
        *strrchr(at.path, '/') = '\0';
        at.fd = open(at.path[0] == '\0' ? "/" : at.path, FOLDER_FLAGS);
    }
    if (at.fd < 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot open %s", at.path);
    }
    for (const char *rest = path + strlen(at.path); *rest == '/'; at = *folder) {
        char name[NAME_MAX + 2];
        size_t size = strcspn(rest + 1, "/");
        snprintf(name, sizeof name, "%.*s", (int)size, rest + 1);
        enum status status = folder_enter(folder, &at, name, true, err);
        folder_close(&at);
        TRY(status);
        rest += size + 1;
    }
    return STATUS_OK;
}

enum status folder_open(struct folder *folder, const char *root, const char *path, bool create,
                        struct error *err)
{
    char resolved[PATH_MAX];
    folder->fd = -1;
    TRY(folder_resolve(root, path, resolved, err));
    return open_resolved(folder, resolved, create, err);
}

enum status folder_enter(struct folder *child, const struct folder *parent, const char *name,
                         bool create, struct error *err)
{
    child->fd = -1;
    if (snprintf(child->path, sizeof child->path, "%s/%s", parent->path, name) >= PATH_MAX) {
        return FAIL(err, STATUS_IO, "the path %s is too long", child->path);
    }
    if (create) {
        if (mkdirat(parent->fd, name, 0777) != 0 && errno != EEXIST) {
            return FAIL_ERRNO(err, STATUS_IO, "cannot create %s", child->path);
        }
        TRY(folder_sync(parent, err));
    }
    child->fd = openat(parent->fd, name, FOLDER_FLAGS);
    if (child->fd < 0) {
        bool missing = !create && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
        return FAIL_ERRNO(err, missing ? STATUS_END : STATUS_IO, "cannot open %s", child->path);
    }
    return STATUS_OK;
}

void folder_close(struct folder *folder)
{
    if (folder->fd >= 0) {
        close(folder->fd);
        folder->fd = -1;
    }
}

enum status folder_sync(const struct folder *folder, struct error *err)
{
    /* Some network file systems cannot sync a folder, and say so with EINVAL. */
    if (fsync(folder->fd) != 0 && errno != EINVAL) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot sync %s", folder->path);
    }
    return STATUS_OK;
}

enum status folder_list(const struct folder *folder, struct buffer *names, struct error *err)
{
    buffer_clear(names);
    int fd = openat(folder->fd, ".", FOLDER_FLAGS);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    enum status status = STATUS_OK;
    const struct dirent *entry;
    while (stream != NULL && (errno = 0, entry = readdir(stream)) != NULL) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            buffer_append(names, entry->d_name, strlen(entry->d_name) + 1);
        }
    }
    /* ENOENT: another server on the same disk has just removed it. */
    if (errno != 0 && errno != ENOENT) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot list %s", folder->path);
    }
    if (stream != NULL) {
        closedir(stream);
    } else if (fd >= 0) {
        close(fd);
    }
    return names->failed ? FAIL_NO_MEMORY(err) : status;
}

const char *names_next(const struct buffer *names, const char *name)
{
    return texts_next(buffer_bytes(names), name);
}

enum status folder_open_file(const struct folder *folder, const char *name, int flags, int *fd,
                             struct error *err)
{
    /* O_NONBLOCK, so that a pipe under this name cannot hold the thread. */
    *fd = openat(folder->fd, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (*fd < 0) {
        return FAIL_ERRNO(err, errno == ENOENT && !(flags & O_CREAT) ? STATUS_END : STATUS_IO,
                          "cannot open %s/%s", folder->path, name);
    }
    struct stat info;
    if (fstat(*fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(*fd);
        *fd = -1;
        return FAIL(err, STATUS_IO, "%s/%s is not a regular file", folder->path, name);
    }
    return STATUS_OK;
}
