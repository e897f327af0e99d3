/* record_list.h: a list of mappings, each read into a struct along a table of keys of its own.
 * Private to conf/. */
#pragma once

#include "common/conf/value.h"

/* As value_store, for CONF_RECORDS. A record cannot hold records. */
MUST_USE enum status record_list_store(const struct value_target *target, const struct node *node,
                                       size_t *line, struct error *err);
