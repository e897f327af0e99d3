/* valued_features.h: finds the features of libsvm, libffm or Vowpal Wabbit that are columns of
 * numbers, as they would be in CSV. No I/O; one thread. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/data/parse/line.h"

/* Starts as {0}. */
struct valued_features {
    struct name_index index; /* By "SLOT^NAME". */
    struct buffer tallies, key;
    struct arena arena;
    bool is_full; /* Some features were not tallied. */
    size_t taken;
};

/* `slot` and `row` number the item's slot and its row. */
MUST_USE enum status valued_features_note(struct valued_features *features,
                                          const struct line_item *item, size_t slot, size_t row,
                                          struct error *err);

/* Appends the slot's numbers to `names`, a list of const char *, as data.dense names them. They
 * last as long as `features`. Of the `values_max` entries that a row has had in the slot, returns
 * how many are left for its other features: 0 only if there are none. */
size_t valued_features_take_numbers(struct valued_features *features, uint64_t format, size_t slot,
                                    size_t values_max, size_t rows, struct buffer *names);

void valued_features_fini(struct valued_features *features);
