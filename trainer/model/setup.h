/* setup.h: what follows from a job's settings alone: its features, model and tables. Read-only
 * once made. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/pretrained.h"
#include "trainer/graph/model.h"
#include "trainer/store/store.h"

#define VARIABLE_KEY_PREFIX "variable "

struct setup {
    const struct job *job;
    struct features *features;
    struct model *model;
    struct parameters parameters;
    struct pretrained pretrained;
};

/* `job` must outlive the setup. setup_fini is safe after a failure, and on a zeroed setup. */
MUST_USE enum status setup_init(struct setup *setup, const struct job *job, struct error *err);
void setup_fini(struct setup *setup);

/* How many places the job asks for. On CPUs that is `cores` where it does not say. In sync mode a
 * GPU is one place, and in the others it has one or more. */
size_t setup_threads(const struct setup *setup, size_t cores);

/* Appends the job's settings, and each dense variable's shape, as lines of key=value. */
void setup_describe(const struct setup *setup, struct buffer *out);
