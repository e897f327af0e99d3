#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        done += (size_t)MAX_OF(written, 0);
    }
    return true;
}

bool file_read_some(int fd, void *data, size_t size, size_t *got)
{
    for (*got = 0; *got < size;) {
        ssize_t count = read(fd, (char *)data + *got, size - *got);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return count == 0;
        }
        *got += (size_t)MAX_OF(count, 0);
    }
    return true;
}

bool file_read_start(const char *path, void *data, size_t size, size_t *got)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_read = fd >= 0 && fcntl(fd, F_SETFL, 0) == 0 && file_read_some(fd, data, size, got);
    if (fd >= 0) {
        close(fd);
    }
    return is_read;
}

int64_t file_read_number(size_t column, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    char text[128] = "";
    char *at = file_read_start(path, text, sizeof text - 1, &(size_t){0}) ? text : NULL;
    int64_t number = 0;
    for (size_t i = 0; at != NULL && i <= column; i++) {
        number = strtoll(at, &at, 10);
    }
    return number;
}

bool file_sync_close(int fd)
{
    if (fsync(fd) != 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return false;
    }
    return close(fd) == 0;
}

/* Goes from the resolved folder `at` into one part of a path. */
static bool path_step(char at[PATH_MAX], const char *part, size_t part_bytes)
{
    char next[PATH_MAX];
    const char *folder = strcmp(at, "/") == 0 ? "" : at;
    if (snprintf(next, sizeof next, "%s/%.*s", folder, (int)part_bytes, part) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    struct stat info;
    if (lstat(next, &info) == 0) {
        return realpath(next, at) != NULL;
    }
    if (errno != ENOENT) {
        return false;
    }
    if (part_bytes == 2 && strncmp(part, "..", 2) == 0) {
        char *slash = strrchr(at, '/');
        slash[slash == at] = '\0';
    } else if (part_bytes != 1 || part[0] != '.') {
        memcpy(at, next, strlen(next) + 1);
    }
    return true;
}

bool path_resolve(const char *base, const char *path, char resolved[PATH_MAX])
{
    if (realpath(path[0] == '/' ? "/" : base == NULL ? "." : base, resolved) == NULL) {
        return false;
    }
    while (*(path += strspn(path, "/")) != '\0') {
        size_t part_bytes = strcspn(path, "/");
        if (!path_step(resolved, path, part_bytes)) {
            return false;
        }
        path += part_bytes;
    }
    return true;
}

bool path_is_inside(const char *folder, const char *path)
{
    size_t size = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(folder, path, size) == 0 && (path[size] == '\0' || path[size] == '/');
}

bool path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}
