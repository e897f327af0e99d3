/* name_index.h: finds a name's place in a list, in constant time. It borrows the names. One thread
 * while it is filled; any afterwards. */
#pragma once

#include "common/base/memory.h"

/* When two names are the same. Those that match must have one hash. */
struct name_rule {
    uint64_t (*hash)(struct bytes name);
    bool (*match)(struct bytes a, struct bytes b);
};

/* Byte for byte. */
extern const struct name_rule exact_names;

struct name_entry {
    struct bytes name;
    size_t count;         /* How often it was added. */
    size_t first, second; /* The places that it was added with, as far as `count` goes. */
};

struct name_index {
    const struct name_rule *rule;
    struct name_entry *entries; /* [mask + 1], by open addressing. */
    size_t mask;
};

/* With room for `capacity` names. name_index_fini is safe after a failure, and on {0}. */
MUST_USE enum status name_index_init(struct name_index *index, const struct name_rule *rule,
                                     size_t capacity, struct error *err);
void name_index_fini(struct name_index *index);

/* Returns the first place of that name, which is `place` if it is new. */
size_t name_index_add(struct name_index *index, struct bytes name, size_t place);
/* Its `count` is 0 if the name was never added. */
struct name_entry name_index_find(const struct name_index *index, struct bytes name);
