/* stored.h: reads back the settings that job_describe wrote into a checkpoint. One thread. */
#pragma once

#include "trainer/job/job.h"

/* Makes a job that has the stored features and model, and nothing else. STATUS_END if no trainer
 * wrote the settings. job_fini is safe after a failure. */
MUST_USE enum status job_from_settings(struct job *job, struct bytes settings, struct error *err);

/* Whether the job has the stored features and model, spelled the same way. */
bool job_has_stored_model(const struct job *job, struct bytes settings);

/* Gives the job what it leaves unset of the stored data.fields, and logs
 * that. A field that only data.fields declares comes along, unless the job sets it to null or
 * lacks a field that it crosses. The job's roles must not be open. */
MUST_USE enum status job_inherit(struct job *job, struct bytes settings, struct error *err);

/* Whether neither the user, a checkpoint nor job_decide has given `key` a value. */
bool job_leaves_unset(const struct job *job, const char *key);
/* Whether a checkpoint gave `key` its value. */
bool job_has_restored(const struct job *job, const char *key);
/* Whether `settings` have the job's value for `key`. */
bool job_has_stored_value(const struct job *job, struct bytes settings, const char *key);

/* These two do nothing unless the job leaves `key` unset. The first gives it the stored value, if
 * there is one, and if it `logs`, names a value that is not the default. The second gives it the
 * YAML that `format` makes, and logs that. */
MUST_USE enum status job_restore(struct job *job, struct bytes settings, const char *key, bool logs,
                                 struct error *err);
MUST_USE enum status job_decide(struct job *job, const char *key, struct error *err,
                                const char *format, ...) __attribute__((format(printf, 4, 5)));

/* The same for data.numbers, where each dense column is set or unset by itself. */
MUST_USE enum status job_restore_numbers(struct job *job, struct bytes settings, struct error *err);
MUST_USE enum status job_decide_numbers(struct job *job, struct bytes yaml, struct error *err);

/* The same for each label's `output_bias`, `label_center` and `label_scale`. With one label they
 * are keys of the job, and with several they are options in model.tasks. */
bool job_label_lacks(const struct job *job, size_t index, const char *option);
MUST_USE enum status job_restore_labels(struct job *job, struct bytes settings, bool logs,
                                        struct error *err);
MUST_USE enum status job_decide_label(struct job *job, size_t index, const char *option,
                                      struct error *err, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
