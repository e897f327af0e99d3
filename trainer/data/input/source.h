/* source.h: the raw bytes of a file, of standard input, or of data.pipe_command run on a file. One
 * thread at a time. */
#pragma once

#include "common/wire/data_checksum.h"
#include "trainer/job/job.h"

#include <stdatomic.h>
#include <sys/types.h>

/* What it points to must outlive whatever is opened with it. */
struct source_name {
    const struct job *job;
    const char *path;
    uint64_t size; /* When it was listed. A file of another size has changed: that is an error. */
    /* Once set, a wait for bytes ends with STATUS_CANCELLED. NULL for a look at the start before
     * the real read: then a signal ends the wait, and standard input gives the same bytes again. */
    const atomic_bool *stop;
    /* May be NULL. What is known of the file: other bytes are an error, and more extend it. */
    struct data_checksum *checksum;
};

struct source {
    struct source_name name;
    int fd;
    pid_t command; /* 0 if there is none. */
    bool is_stdin, is_file;
    uint64_t bytes_read;
};

/* What stands for the path "-" in listings and messages. Compared by content. */
#define SOURCE_STDIN "standard input"

/* False for standard input, and for a URL, which only data.pipe_command can open. */
bool source_is_file(const char *path);
/* False if the file is gone, or has another size. Any other fault is for its reader to report. */
bool source_is_as_listed(const char *path, uint64_t size);
/* Opens a regular file for reading, without blocking on anything else. The caller closes `*fd`. */
MUST_USE enum status source_open_regular(const char *path, int *fd, uint64_t *size,
                                         struct error *err);
/* Its time of modification. */
MUST_USE enum status source_time(const char *path, int fd, uint64_t *time_ns, struct error *err);
/* One pread of such a file. */
MUST_USE enum status source_read_at(const char *path, int fd, uint64_t offset, void *data,
                                    size_t capacity, size_t *size, struct error *err);

/* Whether the file still fits the name's checksum, which then gets its present time. It is read
 * only if that time is new. */
MUST_USE enum status source_verify(const struct source_name *name, bool *is_same,
                                   struct error *err);

/* Extends a checksum to the file's first `bytes`. */
MUST_USE enum status source_extend_checksum(const struct source_name *name, uint64_t bytes,
                                            struct data_checksum *checksum, struct error *err);
MUST_USE enum status source_fail_changed(const char *path, struct error *err);

/* source_close is safe after a failure too. */
MUST_USE enum status source_open(struct source *source, const struct source_name *name,
                                 struct error *err);
void source_close(struct source *source);
/* Gives fewer than `capacity` bytes only at the end, and only if the command, if any, succeeded. */
MUST_USE enum status source_read(struct source *source, void *data, size_t capacity, size_t *size,
                                 struct error *err);
