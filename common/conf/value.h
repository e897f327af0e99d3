/* value.h: one key's YAML node to its C type. Private to conf/. */
#pragma once

#include "common/conf/conf.h"
#include "common/conf/tree.h"

struct value_target {
    const struct conf_key *key;
    void *field;         /* The key's place in the settings. */
    struct arena *arena; /* Owns what the field points to, as it owns the nodes. */
    const char *folder;  /* What goes before a relative path: "", or a path that ends with '/'. */
};

/* The message names neither the key nor its origin. `*line` is the line of what was wrong.
 * CONF_OPTIONS is left to options.h, and CONF_RECORDS to record_list.h. */
MUST_USE enum status value_store(const struct value_target *target, const struct node *node,
                                 size_t *line, struct error *err);
/* The bytes that the key fills. */
size_t value_size(const struct conf_key *key);
