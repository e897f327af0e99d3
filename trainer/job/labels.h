/* labels.h: the settings of each of a job's labels. Its options in model.tasks come first, and the
 * job's keys of the same names hold for the rest. Any thread. */
#pragma once

#include "trainer/job/job.h"

#define TASKS_KEY "model.tasks"
/* A line of its own in a job's description, for the options that the weights do not depend on. */
#define TASKS_TRAINING_KEY "model.tasks.training"

/* It borrows from the job. */
struct job_label {
    const char *name;
    bool is_regression;
    bool is_one_of_several; /* Then a row may lack it. */
    double weight;
    double output_bias, center, scale;
    struct conf_strings positive, negative;
    const char *positive_from;
};

/* STATUS_INVALID if an option in model.tasks is wrong. The message starts with the label. */
MUST_USE enum status labels_check_options(const struct job *job, struct error *err);

/* Worked out anew on each call, so a hot loop keeps the result. */
struct job_label job_label(const struct job *job, size_t index);
/* Whether model.tasks gives the label this option. */
bool label_has_option(const struct job *job, size_t index, const char *option);
/* The count of labels if there is none of that name. */
size_t labels_find(const struct job_data *data, const char *name);
/* How many labels are not regression. */
size_t labels_count_binary(const struct job *job);

/* Appends model.tasks as YAML, in an order and a spelling that depend on its meaning alone: the
 * options that are EFFECT_MODEL, or those that are EFFECT_UPDATES. */
void labels_describe(const struct job *job, enum key_effect effect, struct buffer *out);

/* Whether the job says which values count as 1. */
static inline bool label_is_mapped(const struct job_label *label)
{
    return label->positive.count > 0 || label->positive_from != NULL;
}

/* Whether its values are any real number, and not classes. */
static inline bool label_is_real(const struct job_label *label)
{
    return label->is_regression && !label_is_mapped(label);
}

/* A value as the model gets it: a class of -1 is 0. */
static inline float label_resolve(const struct job_label *label, float value)
{
    return value < 0 && !label_is_real(label) ? 0 : value;
}
