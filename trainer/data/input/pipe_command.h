/* pipe_command.h: one run of data.pipe_command. One thread at a time. */
#pragma once

#include "trainer/job/job.h"

#include <sys/types.h>

/* Starts the shell in a process group of its own, with `path` in $SHERD_FILE and `input_fd` as its
 * standard input (nothing, if -1). The caller closes `*output_fd`, and calls command_stop. */
MUST_USE enum status command_start(const struct job *job, const char *path, int input_fd,
                                   pid_t *pid, int *output_fd, struct error *err);
/* STATUS_AGAIN while it runs; STATUS_IO if it failed. Does not wait. */
MUST_USE enum status command_result(pid_t pid, const char *path, struct error *err);
/* Kills whatever is left of the group. */
void command_stop(pid_t pid);
