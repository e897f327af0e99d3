/* lock.h: keeps two runs, or a run and a prune, out of one directory of checkpoints. A run's server
 * holds its own lock alone; those that prune share all the locks. Where the file system has no
 * flock, a lease stands in for it. These calls wait for the disk. */
#pragma once

#include "common/checkpoint/folder.h"

/* Checks that `dir` can be written, and keeps other runs out until lock_release. */
MUST_USE enum status lock_for_run(const struct folder *dir, size_t shard, int *lock_fd,
                                  struct error *err);
/* Whether another run has taken it, which only a lease allows. */
bool lock_is_lost(int lock_fd);
void lock_release(int lock_fd);

/* Keeps all runs out. STATUS_INVALID if one is there. Appends an int to `lock_fds` for each lock;
 * call locks_release afterwards, whatever the result. */
MUST_USE enum status lock_for_prune(const struct folder *dir, struct buffer *lock_fds,
                                    struct error *err);
void locks_release(struct buffer *lock_fds);
