/* lease.h: a lock for a file system that has none, such as Lustre mounted with noflock.
 *
 * The holder writes its token into the file, and a thread of its own keeps changing a counter after
 * it. A file that stays the same for some seconds has lost its holder, so no clocks need agree.
 * A holder that was frozen for that long finds out from lease_is_lost. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

/* Takes the lease on the open file `fd`, called `path`. STATUS_AGAIN if it has a live holder, and
 * then `is_theirs_brief` is the `is_brief` that the holder gave. */
MUST_USE enum status lease_take(int fd, const char *path, bool is_brief, bool *is_theirs_brief,
                                struct error *err);
/* These two take any descriptor, also one with no lease. */
bool lease_is_lost(int fd);
void lease_release(int fd);
