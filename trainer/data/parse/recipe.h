/* recipe.h: makes a job's features, with the rules by which text becomes each field's ids.
 * Read-only once made; any thread. */
#pragma once

#include "common/base/name_index.h"
#include "common/conf/arena.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/number_encoding.h"
#include "trainer/job/features.h"

struct field_rule {
    const char *space; /* Fields of one space give the same value the same id. */
    size_t leader;     /* The first field of that space. */
    size_t dim;        /* 0 if the job gives none. */
    char split;        /* Between the values in a cell; 0 if a cell is one value. */
    bool has_brackets; /* A cell may be a list as list_text.h has them. */
    bool is_valued;
    enum pooling pooling;
    bool has_attention;
    bool is_numeric; /* Its ids are read, not hashed. */
    bool has_buckets;
    bool describes_item; /* It is in model.item. */
    bool is_quoted;      /* Messages show its text, so no reader may hash it beforehand. */
    float *bounds;       /* Rising. With none, the buckets are logarithmic. */
    size_t bound_count;
    size_t *crossed; /* Fields. A cross has no column of its own. */
    size_t crossed_count;
    unsigned options_given;
};

struct recipe {
    struct features features; /* First, so that features lead to their recipe. */
    const struct job *job;
    const struct job_label *labels;   /* [label_count] */
    const struct line_format *format; /* NULL for TSV and CSV. */
    struct field_rule *rules;         /* [field_count], as are the next two. */
    uint64_t *seeds;
    size_t *order;         /* The fields by table, and then by space. */
    bool is_plain;         /* Each field is one hashed cell, in a space of its own, in one table. */
    size_t item_id;        /* In retrieval, the field that tells one item from another. */
    struct routes *routes; /* Only with a `format`. */
    struct number_encoding numbers;
    float missing_number; /* NAN if the model can tell that from any number, and else 0. */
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

/* Whether a row can have anything but one id, with a value of 1, in this field. */
static inline bool recipe_field_is_list(const struct recipe *recipe, size_t field)
{
    const struct field_rule *rule = &recipe->rules[field];
    bool is_list = recipe->format != NULL || rule->split != 0 || rule->is_valued;
    for (size_t i = 0; i < rule->crossed_count; i++) {
        const struct field_rule *part = &recipe->rules[rule->crossed[i]];
        is_list |= part->split != 0 || part->is_valued;
    }
    return is_list;
}

static inline const char *pooling_name(enum pooling pooling)
{
    return pooling == POOLING_SUM ? "sum" : pooling == POOLING_MEAN ? "mean" : "sqrt";
}
