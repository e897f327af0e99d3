/* slot_routes.h: which inputs a slot of a line format feeds. Read-only once made; any thread.
 *
 * An input named `s` takes all values of slot `s`. A run of inputs named `s.1`, `s.2`, ... takes
 * them one each, in order, and the last field of the run takes any that are left. */
#pragma once

#include "trainer/data/parse/recipe.h"

struct route_run {
    size_t first, count;
};

struct slot_route {
    struct bytes name;
    struct route_run dense, fields;
    bool is_label, is_weight;
    size_t label;   /* Which of them. */
    bool is_number; /* It feeds dense columns or buckets. */
};

struct routes {
    struct slot_route *items;
    size_t count;
    bool has_numbers;
    bool has_qualified_names; /* Such as user^age, for a feature of one namespace. */
    uint32_t *index;          /* [mask + 1], open addressing: an item's number, plus 1. */
    size_t mask;
};

/* Sets `recipe->routes`, in its arena. */
MUST_USE enum status routes_create(struct recipe *recipe, struct error *err);
/* NULL if the job has no use for the slot. */
const struct slot_route *routes_find(const struct routes *routes, struct bytes name);

/* An input's name, less any ".N". */
struct bytes routes_slot_of(const char *input);
/* Whether `input` is `name`, or one of its parts. */
bool routes_is_named(const char *input, const char *name);
/* How many of the `count` inputs, from the first on, are s.1, s.2, ... */
size_t routes_count_parts(const char *const *inputs, size_t count);

/* The route of a number that is named for itself, or else that of the item's slot. */
const struct slot_route *routes_find_item(const struct recipe *recipe,
                                          const struct line_item *item);
