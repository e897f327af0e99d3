/* dataset.h: a set of data files, and how to read them. Read-only once open; any thread. */
#pragma once

#include "common/base/error.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/job/job.h"

#include <stdbool.h>

struct dataset;

/* Of the split that data.eval_fraction makes. */
enum dataset_part {
    PART_ALL,
    PART_TRAIN,
    PART_HELD_OUT
};

struct dataset_options {
    const struct conf_strings *paths; /* Files, globs or folders. */
    const char *origin;               /* For messages: "data.train", "--input". */
    bool with_labels;                 /* If false, the label column may be absent. */
    struct conf_strings kept;         /* Columns whose text is wanted too. */
    enum dataset_part part;
    bool needs_weights; /* If false, the column of data.weight may be absent. */
};

/* Lists the files and checks that they can be read as the job says. `job` and the names in
 * `kept` must outlive the dataset. A wrong path or header is STATUS_INVALID, and so is
 * having no rows if labels are wanted.
 */
MUST_USE enum status dataset_open(const struct job *job, const struct dataset_options *options,
                                  struct dataset **out, struct error *err);
/* data.train, less the rows held out. */
MUST_USE enum status dataset_open_train(const struct job *job, struct dataset **out,
                                        struct error *err);
/* data.eval, or the rows held out. `*out` is NULL if the job has neither. */
MUST_USE enum status dataset_open_eval(const struct job *job, struct dataset **out,
                                       struct error *err);
/* The same, with other kept columns than that of train.eval_group alone. */
MUST_USE enum status dataset_open_eval_keeping(const struct job *job, struct conf_strings kept,
                                               struct dataset **out, struct error *err);
void dataset_close(struct dataset *dataset);
/* If so, it can be read only once. */
bool dataset_reads_stdin(const struct dataset *dataset);

/* In Arrow's notation, a type that holds a kept column's values in all files. */
const char *dataset_kept_type(const struct dataset *dataset, size_t column);

/* One line, such as "3 files, 1203345 bytes, 9f2c...", that does not depend on the folder the
 * files are in. It comes from their sizes and from samples, until checksums_compare finds more. */
const char *dataset_identity(const struct dataset *dataset);
