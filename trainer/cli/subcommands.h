/* subcommands.h: the subcommands of `trainer`, each in a file of its own. The main thread only. */
#pragma once

#include "trainer/cli/command.h"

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
