/* prune.h: `trainer checkpoints prune`. It decides for all servers which checkpoints stay, since
 * each one's disk may have only some. The main thread only. */
#pragma once

#include "trainer/cli/command.h"

struct session;

MUST_USE enum status prune_checkpoints(const struct invocation *invocation, struct session *session,
                                       const char *dir, struct error *err);
