/* stall.h: input that does not come. A read from a hung file system cannot time out, and a handled
 * signal does not end it. So a reading thread only registers each wait. The thread that waits for
 * that one names a long wait in the log, and can abandon it. Any thread. */
#pragma once

#include "common/base/thread.h"

#include <stdatomic.h>
#include <sys/stat.h>

enum {
    STALL_LOOK_MS = 25
};

enum stall_cause {
    STALL_FILE_SYSTEM,
    STALL_COMMAND,
    STALL_STREAM
};

/* For `main`, before it starts threads. A wait counts as a stall after half of `deadline_ms`.
 * `stop` turns true at a signal. */
void stall_init(uint64_t deadline_ms, const atomic_bool *stop);
bool stall_is_signalled(void);

/* Around one wait; they do not nest. For STALL_FILE_SYSTEM it must be a single call of the system,
 * which writes only to memory that an abandoned thread keeps. stall_end leaves errno alone, and
 * never returns in such a thread. */
void stall_begin(const char *path, enum stall_cause cause);
void stall_end(void);
/* stat and path_is_folder, each as such a wait. */
int stall_stat(const char *path, struct stat *info);
bool stall_is_folder(const char *path);

/* Whoever waits for a reading thread calls this every STALL_LOOK_MS. */
void stall_warn(void);
/* If any input has stalled, writes "waiting for data from ..." and returns true. */
bool stall_describe(char *text, size_t capacity);

/* Joins a thread that has been told to end. False if a file system holds it: it is then abandoned,
 * and the caller must not free what it was reading into. */
bool stall_join(struct thread *thread);
/* Runs `work` on `count` threads, or on 32 if that is less, and waits. Once `*stop` is set they
 * must end, and one that a file system holds is abandoned: that is STATUS_CANCELLED. */
MUST_USE enum status stall_run_threads(size_t count, void *(*work)(void *context), void *context,
                                       const atomic_bool *stop, struct error *err);
/* Calls `work` on another thread, and waits. STATUS_CANCELLED if a signal comes while a file system
 * holds that thread. `work` must read only into memory of its own. */
MUST_USE enum status stall_run(enum status (*work)(void *context, struct error *err), void *context,
                               struct error *err);
