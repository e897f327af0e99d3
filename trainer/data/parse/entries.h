/* entries.h: gathers the ids of a batch whose fields may have any number of them in a row. One
 * thread at a time. */
#pragma once

#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/id_set.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/data/parse/unique.h"

/* A field's entries in the batch, row after row. */
struct entry_list {
    struct buffer ids;
    struct buffer values; /* Of float. Entries past its end have the value 1. */
    uint32_t in_row;      /* How many of them are the open row's. */
};

struct entries {
    const struct recipe *recipe;
    struct entry_list *lists; /* [field_count] */
    size_t in_row, in_batch;  /* The entries of the open row, and of the rows before it. */
    struct buffer space_ids;  /* While a batch is finished, the ids of a short space. */
    struct id_set long_space;
    bool keeps_raw_values; /* They are neither compressed nor pooled. */
    /* If set, it is shown the text of each value that is added. */
    void (*watch)(void *context, size_t field, struct bytes text, float value);
    void *watch_context;
};

/* False if out of memory. entries_fini is safe then too, and on zeroed memory. */
MUST_USE bool entries_init(struct entries *entries, const struct recipe *recipe);
void entries_fini(struct entries *entries);

void entries_start_batch(struct entries *entries);
/* Forgets whatever was added since a row was last ended. */
void entries_start_row(struct entries *entries);
/* Adds the values in a cell or token, by the field's rule, each times `scale`. */
MUST_USE enum status entries_add_text(struct entries *entries, size_t field, struct bytes text,
                                      float scale, enum decimal_mark mark, struct error *err);
/* The same for a column that its file says is a list, which needs no rule to be split. */
MUST_USE enum status entries_add_list(struct entries *entries, size_t field, struct bytes text,
                                      struct error *err);
/* Adds the bucket of `number`, which is NAN if it is missing. */
MUST_USE enum status entries_add_bucket(struct entries *entries, size_t field, float number,
                                        float scale, struct error *err);
/* Gives the open row the entries that `donor`'s has in this field, in place of its own. */
MUST_USE enum status entries_replace(struct entries *entries, size_t field,
                                     const struct entries *donor, struct error *err);
/* Makes the crosses, pools the lists, and keeps the row as number `storage->batch.rows`. */
MUST_USE enum status entries_end_row(struct entries *entries, struct batch_storage *storage,
                                     struct error *err);
/* Fills the batch's fields and tables. */
MUST_USE enum status entries_finish(struct entries *entries, struct unique *unique,
                                    struct batch_storage *storage, struct error *err);
/* Adds an id that is made already. No watcher sees it. */
MUST_USE enum status entries_add_id(struct entries *entries, size_t field, uint64_t id,
                                    struct error *err);
