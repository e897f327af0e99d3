/* complete_job.h: fills in what a job file leaves open. A checkpoint comes first, since its weights
 * fit nothing else. The rest is inferred and decided, as roles.h and defaults.h describe. The main
 * thread only. */
#pragma once

#include "trainer/cli/command.h"

/* `command` is the one that is about to run. */
MUST_USE enum status complete_job(struct invocation *invocation,
                                  enum status (*command)(struct invocation *, struct error *),
                                  struct error *err);
