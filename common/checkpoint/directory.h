/* directory.h: a directory of checkpoints, and their manifests. Servers that share a disk may all
 * do the same thing to it at once. These calls wait for the disk. */
#pragma once

#include "common/checkpoint/folder.h"
#include "common/checkpoint/manifest.h"

/* Replaces `steps` with the uint64_t step of each checkpoint that has a manifest, oldest first. */
MUST_USE enum status directory_steps(const struct folder *dir, struct buffer *steps,
                                     struct error *err);
#define RUN_UNKNOWN UINT64_MAX
/* Appends a uint64_t to `runs` for each of `steps`: its run's id, or RUN_UNKNOWN. */
void directory_runs(const struct folder *dir, const struct buffer *steps, struct buffer *runs);
/* Whether the checkpoints of its latest run hide, and are about to replace, all the others. */
bool directory_is_replacing(const struct folder *dir);
MUST_USE enum status directory_set_replacing(const struct folder *dir, bool is_replacing,
                                             struct error *err);
/* As directory_steps, for each folder of a step, with a manifest or not. */
MUST_USE enum status directory_all_steps(const struct folder *dir, struct buffer *steps,
                                         struct error *err);
/* Sorts such a list, and drops repeats. */
void steps_sort(struct buffer *steps);

/* STATUS_END if there is none. Call manifest_fini afterwards, whatever the result. */
MUST_USE enum status directory_read_manifest(const struct folder *dir, uint64_t step,
                                             struct manifest *manifest, struct error *err);
/* The same, from the step's own folder. */
MUST_USE enum status directory_read_step(const struct folder *step, uint64_t number,
                                         struct manifest *manifest, struct error *err);

/* Calls `visit` for each file of rows in a step. It returns false if it failed to remove one. */
MUST_USE enum status directory_walk_rows(const struct folder *step, void *context,
                                         bool (*visit)(void *context, int share_fd,
                                                       const char *name),
                                         struct error *err);

/* Puts a decoded manifest in place, atomically and durably, unless it is there already. */
MUST_USE enum status directory_commit(const struct folder *dir, const struct manifest *manifest,
                                      size_t shard, struct error *err);
