/* saved_model.h: a checkpoint, loaded for scoring: into this process, or into a job of its own on
 * the job's servers. Nothing is written, and a training job there is not disturbed. */
#pragma once

#include "trainer/model/checkpoint_selector.h"
#include "trainer/model/scorer.h"

struct saved_model {
    struct store store;
    struct scorer scorer;
    struct buffer settings;
    uint64_t step, table_rows;
};

/* Loads the chosen checkpoint, and logs which it is. The model
 * must stay in place. saved_model_close is safe after a failure, and on a zeroed model. */
MUST_USE enum status saved_model_open(struct saved_model *model, const struct setup *setup,
                                      struct checkpoint_selector selector, const _Atomic bool *stop,
                                      struct error *err);
void saved_model_close(struct saved_model *model);

/* STATUS_INVALID if the job has no checkpoint.dir. */
MUST_USE enum status saved_model_check_place(const struct job *job, struct error *err);
/* Joins the job's servers as a reader, with a job of its own that gives way to any that trains. */
MUST_USE enum status saved_model_join(struct session *session, const struct job *job,
                                      struct error *err);
