/* sherd_start.h: what a libsherd job starts from: a checkpoint, first rows, or nothing. */
#pragma once

#include "common/library/sherd_private.h"

/* Joins the job, and waits until it runs. `load` may be NULL. `first_rows` has an entry for each
 * table. */
MUST_USE enum status sherd_start(sherd_client *client, const struct sherd_checkpoint *load,
                                 const struct rows *first_rows, struct error *err);

/* Finds a checkpoint that fits the client's variables, and says in which directory. It needs no
 * join. `manifest` starts zeroed, and is the caller's to free whatever the result. */
MUST_USE enum status sherd_locate(sherd_client *client, const struct sherd_checkpoint *wanted,
                                  struct manifest *manifest, const char **dir, struct error *err);
