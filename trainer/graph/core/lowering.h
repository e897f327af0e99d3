/* lowering.h: what an op uses to turn itself into kernel calls. One thread. */
#pragma once

#include "trainer/graph/core/op_type.h"

/* Where one op's value lies. */
struct lowered_value {
    struct view data;
    struct view gradient; /* Of the leading columns, up to the last that depends on a parameter. */
    struct view saved;    /* The op's saved_columns, */
    size_t moments;       /* and the offset of its saved_floats. */
    size_t last_reader;
    bool in_place;     /* It lies inside the concatenation that is its last reader. */
    bool has_gradient; /* A call emitted so far writes the gradient, so the next must add to it. */
};

struct lowering {
    const struct graph *graph;
    struct lowered_value *values; /* One for each op. */
    struct buffer *calls;         /* Of struct kernel_call: the pass that is being emitted. */
    bool training;
    bool fuse_ops;
    float statistic_share; /* Of a step toward a batch's statistics that one worker takes. */
    float row_share;       /* Of one row in a step. */
};

/* A call with the op's settings, and the views of its value, its inputs and their gradients. */
struct kernel_call lowering_call(const struct lowering *lowering, size_t value, enum kernel kernel);
void lowering_emit(struct lowering *lowering, struct kernel_call call);
/* For an op whose backward kernel is a forward kernel that adds dy to dx. */
void lowering_emit_reversed(struct lowering *lowering, size_t value);

struct view view_slice(struct view whole, size_t first_column, size_t columns);
