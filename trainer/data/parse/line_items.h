/* line_items.h: the shape that each line format splits a row to, and the tools that it does that
 * with. One thread for each line. */
#pragma once

#include "trainer/data/parse/cell_value.h"

enum {
    ROW_VALUES_MAX = 1 << 16
};

struct line_item {
    struct bytes slot; /* A slot, a libffm field or a namespace. */
    struct bytes text; /* An id or a feature's name. */
    float value;
    uint32_t word_bytes; /* Of a ":word" that ends `text`, where a number would be. */
};

/* Starts as {0}. Its bytes point into the text that was split, or into the job. */
struct line {
    struct bytes label, weight, tag; /* Empty if absent. libsvm's qid is a tag. */
    struct buffer storage;
    struct buffer places; /* The names of features that have none of their own. */
    const struct line_item *items;
    size_t count;
    bool lacks_label_slots; /* Set by the caller: the text leaves those out of data.columns. */
    bool has_label_weight;  /* Set by the caller: a first token with a ':' is `label:weight`. */
};

struct line_format {
    const char *extensions[3]; /* Of files that `format: auto` reads this way. */
    /* Adds the items of `text`. A wrong line is STATUS_INVALID; the message does not say which. */
    enum status (*split)(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err);
    bool has_numeric_ids;
    bool has_label_weights; /* A file may write its labels as `label:weight`. */
    bool has_comments;      /* A line that starts with '#' is no row. */
    /* If true, an item's number is its value. If not it is its text, and the label is a slot. */
    bool has_values;
    bool names_numbers_by_text; /* data.dense lists features, not slots. */
};

/* Takes the next run of bytes between spaces or tabs from `rest`. False if there is none. */
bool line_next_token(struct bytes *rest, struct bytes *token);
/* Cuts at the first `byte`, or at the last. If there is none: false, and all is `before`. */
bool line_cut(struct bytes text, char byte, struct bytes *before, struct bytes *after);
bool line_cut_last(struct bytes text, char byte, struct bytes *before, struct bytes *after);
/* Takes the label and any weight from the first token, and drops a comment. Returns the rest. */
struct bytes line_take_label(struct line *line, struct bytes text);
/* Reads `number`, which is a part of `token`. */
MUST_USE enum status line_value(struct bytes token, struct bytes number, float *out,
                                struct error *err);
MUST_USE enum status line_add(struct line *line, struct line_item item, struct error *err);
