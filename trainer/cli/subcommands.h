/* subcommands.h: the subcommands of `trainer`, each in a file of its own. The main thread only. */
#pragma once

#include "trainer/cli/command.h"

struct session;

MUST_USE enum status command_train(struct invocation *invocation, struct error *err);
MUST_USE enum status command_launch(struct invocation *invocation, struct error *err);
MUST_USE enum status command_check(struct invocation *invocation, struct error *err);
MUST_USE enum status command_eval(struct invocation *invocation, struct error *err);
MUST_USE enum status command_predict(struct invocation *invocation, struct error *err);
MUST_USE enum status command_serve(struct invocation *invocation, struct error *err);
MUST_USE enum status command_embed(struct invocation *invocation, struct error *err);
MUST_USE enum status command_export(struct invocation *invocation, struct error *err);
MUST_USE enum status command_inspect(struct invocation *invocation, struct error *err);
MUST_USE enum status command_checkpoints(struct invocation *invocation, struct error *err);
MUST_USE enum status command_resize(struct invocation *invocation, struct error *err);

/* Completes the job from its checkpoints, or else as roles.h and defaults.h describe. */
MUST_USE enum status resolve_roles(struct invocation *invocation,
                                   enum status (*command)(struct invocation *, struct error *),
                                   struct error *err);

/* `trainer checkpoints prune`, on the directory `dir`. */
MUST_USE enum status prune_checkpoints(const struct invocation *invocation, struct session *session,
                                       const char *dir, struct error *err);
