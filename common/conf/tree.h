/* tree.h: YAML text as a tree of strings, within the limits of conf.h. Private to conf/. */
#pragma once

#include "common/base/memory.h"
#include "common/conf/arena.h"

enum node_kind {
    NODE_NULL, /* `null`, `~` or nothing, unquoted. */
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAPPING /* Its children are key, value, key, value, ... */
};

/* An alias shares its anchor's children. The anchor must be complete by then, so there are no
 * cycles; but a walker that follows every branch can take exponential time. */
struct node {
    enum node_kind kind;
    size_t line;      /* From 1. */
    const char *text; /* "" for a list or a mapping. */
    const struct node *first_child, *next;
};

/* Parses one document into `arena`. On failure `*line` is where; the message does not say. */
MUST_USE enum status tree_parse(struct bytes yaml, struct arena *arena, const struct node **root,
                                size_t *line, struct error *err);
