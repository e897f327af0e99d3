/* stored_settings.h: how a job's settings relate to those that a checkpoint stores. No I/O. */
#pragma once

#include "common/checkpoint/manifest.h"
#include "common/wire/message.h"
#include "trainer/job/job.h"

/* Keys that the trainer adds to the job's own, as it does THREADS_KEY. */
#define TRAIN_FILES_KEY "data.train"
#define EVAL_FILES_KEY "data.eval"
#define WORKERS_KEY "workers"   /* In all trainers. */
#define TRAINERS_KEY "trainers" /* Like THREADS_KEY, only outside sync mode. */

/* Gives the job what it leaves unset of the keys that are decided at a job's first start. From the
 * checkpoint of init_from, `is_source`, it takes only those that give the weights their meaning. */
MUST_USE enum status stored_settings_restore(const struct manifest *manifest, bool is_source,
                                             bool logs, struct job *job, struct error *err);

/* The stored number under `key`, or 0. */
uint64_t stored_settings_integer(const struct manifest *manifest, const char *key);

/* Appends the changes that a run may only go on with under --resume. Returns how many. */
size_t stored_settings_changes(const struct manifest *manifest, struct bytes settings,
                               struct buffer *out);
/* STATUS_INVALID, naming it, if a dense variable that both have has changed its shape. */
MUST_USE enum status stored_settings_check_shapes(const struct manifest *manifest,
                                                  struct bytes settings, struct error *err);
/* STATUS_INVALID, naming them, if any settings differ that give the weights their meaning. */
MUST_USE enum status stored_settings_check_model(const struct manifest *manifest,
                                                 struct bytes settings, struct error *err);

/* Whether a run with these settings has nothing left to train. */
bool stored_settings_is_finished(const struct manifest *manifest, const struct job *job);
/* How the evaluations stand, as far as that means anything under these settings. */
struct validation_state stored_settings_validation(const struct manifest *manifest,
                                                   const struct job *job, struct bytes settings);

/* Sets where each of `count` workers goes on in the data. That is its own mark, if the batches
 * are the same; the start of the epoch, if they are cut differently; and the very start, if the
 * files are others. */
void stored_settings_places(const struct manifest *manifest, struct bytes settings, uint64_t *marks,
                            size_t count);

/* What --fresh knows its own run by. The count of threads may follow the machine. Never 0 or
 * FRESH_ALWAYS. */
uint64_t stored_settings_fresh_key(const struct job *job, struct bytes settings);
