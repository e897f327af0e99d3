/* op_type.h: all that the rest of the trainer knows about one kind of op. Each file in ops/ defines
 * one or a few, and the functions that add them to a graph. */
#pragma once

#include "trainer/device/kernel_call.h"
#include "trainer/graph/core/graph.h"

struct lowering;
struct onnx_translation;

/* What an op reads of its fields' rows. */
enum row_part {
    READS_NO_ROWS,
    READS_EMBEDDINGS,
    READS_LINEAR_WEIGHTS
};

/* What its columns stand for, so that a warm start can match those of two models. */
enum column_rule {
    COLUMNS_OF_FEATURES, /* It has no inputs. */
    COLUMNS_OF_LAYER,    /* Each has weights of its own. */
    COLUMNS_JOINED,      /* Its inputs' columns, side by side. */
    COLUMNS_ADDED,       /* The same things as each input's. */
    COLUMNS_MULTIPLIED,
    COLUMNS_OF_PAIRS, /* One for each pair of its input's vectors. */
    COLUMNS_PAIRS_SUMMED,
    COLUMNS_FOLLOW, /* Each depends on one column of the first input. */
    COLUMNS_MIXED   /* Each depends on all of the inputs' columns. */
};

/* Which leading columns of its value need a gradient. */
enum gradient_rule {
    GRADIENT_ALL,
    GRADIENT_NONE,
    GRADIENT_IF_INPUTS, /* All, if any input has one. */
    GRADIENT_JOINED     /* Those of its inputs, side by side. */
};

struct op_type {
    const char *name;
    enum row_part reads;
    enum column_rule columns;
    enum gradient_rule gradient;
    bool changes_rows; /* Its builder sets `entries_of`. */
    /* Its backward pass adds to every column of its inputs' gradients, which the plan zeroes first
     * where they are new. Any other heeds `accumulate`, and a gradient that has few columns. */
    bool adds_gradients;
    bool is_loss; /* In training it has no forward pass: its backward kernel scores too. */

    /* Each pass is one call of its kernel, unless it has a function. */
    enum kernel forward, backward;
    void (*emit_forward)(struct lowering *lowering, size_t value);
    void (*emit_backward)(struct lowering *lowering, size_t value);

    /* Adds the nodes that score, less any ReLU, and returns the last. */
    const char *(*to_onnx)(const struct onnx_translation *translation, const struct op *op);
};
