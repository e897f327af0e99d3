/* output_guard.h: keeps what a command writes away from checkpoints. They are known by their
 * contents and their layout, so it does not matter which job or server they belong to. Any thread.
 */
#pragma once

#include "common/base/error.h"

/* STATUS_INVALID if `path`, with its links followed, is a file of a checkpoint, lies in a
 * checkpoint's folder, or has a name that a directory of checkpoints uses. */
MUST_USE enum status output_guard(const char *path, struct error *err);
