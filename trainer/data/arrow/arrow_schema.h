/* arrow_schema.h: an Arrow schema as a flat list of columns, in which a struct's field is `a.b`.
 * Any thread. */
#pragma once

#include "common/base/memory.h"
#include "common/conf/arena.h"
#include "trainer/data/arrow/arrow_plugin.h"
#include "trainer/data/parse/named_columns.h"

enum {
    ARROW_DEPTH_MAX = 16
};

enum arrow_type {
    TYPE_NULL,
    TYPE_BOOLEAN,
    TYPE_SIGNED,
    TYPE_UNSIGNED,
    TYPE_FLOAT,
    TYPE_DECIMAL,
    TYPE_BYTES, /* Text too. `width` is that of an offset. */
    TYPE_BYTES_VIEW,
    TYPE_FIXED_BYTES,
    TYPE_UUID,
    TYPE_DAYS,
    TYPE_TIMESTAMP,
    TYPE_TIME_OF_DAY,
    TYPE_DURATION
};

enum arrow_nesting {
    NESTING_STRUCT,
    NESTING_LIST,
    NESTING_LIST_VIEW,
    NESTING_FIXED_LIST
};

/* From an array to one of its children. */
struct arrow_step {
    enum arrow_nesting nesting;
    int32_t size; /* The child's place in a struct, a fixed list's length, or an offset's bytes. */
};

struct arrow_column {
    struct named_column named; /* If that has a `flaw`, the rest is unset. */
    struct arrow_leaf place;
    struct arrow_step steps[ARROW_DEPTH_MAX]; /* From the batch to the values. */
    size_t depth;
    int32_t index_width; /* 0 without a dictionary. */
    bool index_is_signed;
    enum arrow_type type;
    int32_t width; /* In bytes. */
    int32_t scale; /* A value counts units of ten to the minus this. */
};

/* Appends a struct arrow_column for each leaf, and one with a flaw for each struct. Their texts are
 * in `arena`. */
MUST_USE enum status arrow_list_columns(const struct ArrowSchema *schema, struct arena *arena,
                                        struct buffer *columns, struct error *err);
