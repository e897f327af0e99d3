/* file.h: whole reads and writes, and paths. Any thread. Failures leave their cause in `errno`. */
#pragma once

#include "common/base/memory.h"

#include <limits.h>

MUST_USE bool file_write_all(int fd, const void *data, size_t size);
/* Reads until `size` bytes or the end of the file. */
MUST_USE bool file_read_some(int fd, void *data, size_t size, size_t *got);
/* Reads up to `size` bytes from the start of a file. A pipe with no writer reads as empty. */
MUST_USE bool file_read_start(const char *path, void *data, size_t size, size_t *got);
/* The number in a column of a short file, as in /proc, whose path is formatted. 0 if none. */
int64_t file_read_number(size_t column, const char *path_format, ...) PRINTF_LIKE(2);
/* Flushes to the disk and closes. The file is closed whatever the result. */
MUST_USE bool file_sync_close(int fd);

/* Makes `path` absolute, starting from `base` if it is relative (NULL: the working directory),
 * with every symbolic link, "." and ".." resolved. Its last parts need not exist. */
MUST_USE bool path_resolve(const char *base, const char *path, char resolved[PATH_MAX]);
/* Whether a resolved `path` is `folder` or lies under it. */
bool path_is_inside(const char *folder, const char *path);
/* Follows symbolic links. */
bool path_is_folder(const char *path);
