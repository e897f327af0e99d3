/* walk.h: takes a request's ids lock by lock, with their rows in the cache. Private to
 * common/table.
 *
 *     walk_start(&walk, ...);
 *     while (walk_next(&walk)) {
 *         for (const struct visit *visit = walk.first; visit < walk.end; visit++) {
 *             walk_look_ahead(&walk, visit);
 *             ...
 *         }
 *     }
 *
 * The body runs under the lock of its ids. Equal ids keep their order. */
#pragma once

#include "common/table/row_store.h"

enum {
    WALK_SORTED_MAX = 8192,
    WALK_GROUP_MAX = 256,
    WALK_LOOKAHEAD = 16
};

struct visit {
    size_t index; /* In the request. */
    uint64_t id, hash;
    uint32_t guess; /* From row_store_guess. */
};

struct walk {
    const struct visit *first, *end;

    struct row_store *store;
    const struct rows *rows;
    size_t bytes; /* Of each row, that are asked for. */
    bool writes;
    struct row_lock *held;
    size_t sorted_first, sorted_count, sorted_done;
    const struct visit *group_end;
    uint16_t sorted[WALK_SORTED_MAX]; /* Indexes after `sorted_first`. */
    struct visit group[WALK_GROUP_MAX];
};

/* `words` of each row's values will be touched. */
void walk_start(struct walk *walk, struct row_store *store, const struct rows *rows, size_t words,
                bool writes);
/* Call it until it is false, as only then is no lock held. */
bool walk_next(struct walk *walk);

/* Asks for the rows of WALK_LOOKAHEAD ids of the group, from `first` on. */
void walk_prefetch(const struct walk *walk, size_t first);

static inline void walk_look_ahead(const struct walk *walk, const struct visit *visit)
{
    size_t place = (size_t)(visit - walk->group);
    if (place % WALK_LOOKAHEAD == 0) {
        walk_prefetch(walk, place + WALK_LOOKAHEAD);
    }
}

/* As row_store_find, for a table that never frees a row: a free one keeps the id that it had. */
static inline uint32_t walk_find(const struct walk *walk, const struct visit *visit)
{
    bool is_right =
        visit->guess != ROW_NONE && row_store_glimpse(walk->store, visit->guess).id == visit->id;
    return is_right ? visit->guess : row_store_find(walk->store, visit->id, visit->hash);
}
