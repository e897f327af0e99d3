/* model_change.h: how a job's model differs from the one in a checkpoint that it starts from, and
 * whether the weights keep their meaning. No I/O. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/graph/column_origins.h"
#include "trainer/model/setup.h"

/* A variable that cannot be loaded as it is stored. */
struct variable_move {
    size_t variable;                  /* Of the new model. */
    const struct model_variable *old; /* NULL if it is new. */
    /* The old place of each row and column; SIZE_MAX for a new one. */
    const size_t *rows, *columns;
    bool is_in_old_layer;
};

/* One of the two models. */
struct model_side {
    const struct features *features;
    const struct model *model;
    struct input *inputs; /* The fields, and then the dense columns. */
    struct columns columns;
};

struct model_change {
    const struct setup *setup;
    struct job old_job;
    struct features *old_features;
    struct model *old_model;
    struct model_side old, now;
    /* A variable whose old weights now take part in another computation, or in none; or NULL. */
    const char *affected_variable;
    struct buffer moves; /* Of struct variable_move. */
    /* Of uint64_t, rising: the id spaces that earlier models had, and this one lacks. Their rows
     * are still in the tables. */
    struct buffer retired;
    struct arena arena;
};

/* STATUS_INVALID, naming the cause, if any weight would get a new meaning. With equal models
 * `now.inputs` is NULL. model_change_fini is safe after a failure, and on {0}. */
MUST_USE enum status model_change_init(struct model_change *change, const struct setup *setup,
                                       struct bytes settings, struct error *err);
void model_change_fini(struct model_change *change);

/* Appends the line of settings that a later change needs, if there is one. */
void model_change_describe(const struct model_change *change, struct buffer *out);
/* Names the inputs that are new or gone, and whatever else moves the scores. */
void model_change_log(const struct model_change *change);
