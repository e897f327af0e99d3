/* recipe.h: makes a job's features, with the rules by which text becomes each field's ids.
 * Read-only once made; any thread. */
#pragma once

#include "common/base/name_index.h"
#include "common/conf/arena.h"
#include "trainer/data/parse/line.h"
#include "trainer/job/features.h"

struct field_rule {
    const char *space; /* Fields of one space give the same value the same id. */
    size_t leader;     /* The first field of that space. */
    size_t dim;        /* 0 if the job gives none. */
    char split;        /* Between the values in a cell; 0 if a cell is one value. */
    bool has_brackets; /* A cell may be a list as list_text.h has them. */
    bool is_valued, is_mean;
    bool is_numeric; /* Its ids are read, not hashed. */
    bool has_buckets;
    float *bounds; /* Rising. With none, the buckets are logarithmic. */
    size_t bound_count;
    size_t *crossed; /* Fields. A cross has no column of its own. */
    size_t crossed_count;
    unsigned options_given;
};

struct recipe {
    struct features features; /* First, so that features lead to their recipe. */
    const struct job *job;
    const struct line_format *format; /* NULL for TSV and CSV. */
    struct field_rule *rules;         /* [field_count], as are the next two. */
    uint64_t *seeds;
    size_t *order;         /* The fields by table, and then by space. */
    bool is_plain;         /* Each field is one hashed cell, in a space of its own, in one table. */
    struct routes *routes; /* Only with a `format`. */
    /* The first field of each name, and of each space. */
    struct name_index names, spaces;
    struct arena arena;
};

/* The features that the job's settings describe. They borrow from `job`. */
MUST_USE enum status features_create(const struct job *job, struct features **out,
                                     struct error *err);
void features_destroy(struct features *features);

static inline const struct recipe *recipe_of(const struct features *features)
{
    return (const struct recipe *)features;
}

/* `field_count` if there is none of that name. */
static inline size_t recipe_find_field(const struct recipe *recipe, const char *name)
{
    struct name_entry found = name_index_find(&recipe->names, text_bytes(name));
    return found.count > 0 ? found.first : recipe->features.field_count;
}
