/* skew.h: how the rows that a model is given differ from those that it was trained on: each field's
 * share of unseen values, and warnings that show examples from both sides. One thread. */
#pragma once

#include "trainer/data/infer/unseen.h"
#include "trainer/data/infer/value_sample.h"

struct skew {
    const struct job *job;
    struct value_sample sample;
    struct unseen unseen; /* For whoever reads the rows to fill. */
};

/* Sets an id_state for each of the ids, at most SAMPLED_VALUES_MAX, of one field. */
typedef enum status (*skew_lookup)(const void *context, size_t field, const uint64_t *ids,
                                   size_t count, uint8_t *states, struct error *err);

/* Starts as {0}. */
struct skew_report {
    struct buffer shares;   /* For unseen_list_next. */
    struct buffer warnings; /* Lines of text. */
    uint64_t subjects;      /* A hash of the names that they are about; 0 if there are none. */
};

/* Before the dataset is read. skew_fini is safe after a failure, and on zeroed memory. */
MUST_USE enum status skew_init(struct skew *skew, const struct job *job,
                               const struct features *features, const struct dataset *dataset,
                               struct error *err);
void skew_fini(struct skew *skew);

/* Once all rows are counted. It warns of each field that is almost wholly unseen, that is absent,
 * or that seems to be in another encoding. Only if one may be does it read the first rows of
 * data.train: a model stores no text. */
MUST_USE enum status skew_explain(const struct skew *skew, skew_lookup lookup, const void *context,
                                  struct skew_report *report, struct error *err);
void skew_report_fini(struct skew_report *report);
