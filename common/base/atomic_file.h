/* atomic_file.h: a file or folder that is written beside its place, and appears there whole or not
 * at all. One thread at a time. */
#pragma once

#include "common/base/file.h"

struct atomic_file {
    bool is_in_place;
    int fd;                        /* Of a file, for reading and writing. */
    char path[PATH_MAX];           /* Where it will be. */
    char temporary[PATH_MAX + 32]; /* Where it is; "" for a stream. */
};

/* A file may replace a file, and a folder an empty folder; anything else at `path` is
 * STATUS_INVALID. After a success, call atomic_file_close. */
MUST_USE enum status atomic_file_open(struct atomic_file *output, const char *path,
                                      struct error *err);
MUST_USE enum status atomic_file_open_folder(struct atomic_file *output, const char *path,
                                             struct error *err);
/* A file too; but a pipe or a device is written in place, and NULL is standard output. */
MUST_USE enum status atomic_file_open_output(struct atomic_file *output, const char *path,
                                             struct error *err);
/* Puts it in place, durably, if `status` is STATUS_OK, and otherwise removes it. Returns the
 * outcome. A folder's files must have been synced. */
MUST_USE enum status atomic_file_close(struct atomic_file *output, enum status status,
                                       struct error *err);
void atomic_file_discard(struct atomic_file *output);

MUST_USE enum status atomic_file_append(const struct atomic_file *output, struct bytes bytes,
                                        struct error *err);
/* Not for streams. Each moves `*offset` past the bytes. */
MUST_USE enum status atomic_file_write(const struct atomic_file *output, uint64_t *offset,
                                       struct bytes bytes, struct error *err);
MUST_USE enum status atomic_file_read(const struct atomic_file *output, uint64_t *offset,
                                      void *data, size_t size, struct error *err);
/* Writes the buffer, or reports its failure, and empties it. */
MUST_USE enum status atomic_file_flush(const struct atomic_file *output, uint64_t *offset,
                                       struct buffer *buffer, struct error *err);
