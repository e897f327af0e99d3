/* folder.h: an open folder. Everything under a checkpoint's directory is reached through one, a
 * name at a time and never through a symbolic link, so nothing there can lead outside it. */
#pragma once

#include "common/base/file.h"

struct folder {
    int fd;              /* -1 when closed, and after a failure to open. */
    char path[PATH_MAX]; /* For messages. */
};

/* Resolves `path` under `root`. STATUS_INVALID if it leads outside. With a NULL root, any path
 * will do, and a relative one starts from the working directory. */
MUST_USE enum status folder_resolve(const char *root, const char *path, char resolved[PATH_MAX],
                                    struct error *err);

/* Both make what is missing, durably, if `create`; otherwise a missing folder is STATUS_END. */
MUST_USE enum status folder_open(struct folder *folder, const char *root, const char *path,
                                 bool create, struct error *err);
MUST_USE enum status folder_enter(struct folder *child, const struct folder *parent,
                                  const char *name, bool create, struct error *err);
void folder_close(struct folder *folder);

/* Makes the folder's list of names durable. */
MUST_USE enum status folder_sync(const struct folder *folder, struct error *err);
/* Replaces the contents of `names` with each name in the folder and a NUL after it. */
MUST_USE enum status folder_list(const struct folder *folder, struct buffer *names,
                                 struct error *err);
/* Walks such a list: pass NULL for the first name. NULL after the last. */
const char *names_next(const struct buffer *names, const char *name);

/* Opens a regular file with these open(2) flags. STATUS_END if it is not there. */
MUST_USE enum status folder_open_file(const struct folder *folder, const char *name, int flags,
                                      int *fd, struct error *err);
