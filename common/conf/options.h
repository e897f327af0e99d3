/* options.h: keys that hold `owner: {option: value}`: reading them, and merging them. Private to
 * conf/. Messages and `*line` are as for value_store. */
#pragma once

#include "common/conf/value.h"

/* Replaces the target's options. */
MUST_USE enum status options_store(const struct value_target *target, const struct node *node,
                                   size_t *line, struct error *err);
/* Changes the options that `node` names, and keeps the others; a null removes an option, or all of
 * an owner's. `below` is the path from the key to `node`: "", "OWNER" or "OWNER.OPTION". */
MUST_USE enum status options_change(const struct value_target *target, const char *below,
                                    const struct node *node, size_t *line, struct error *err);
