/* previous.h: keeping a model that is about to be replaced, in the folder `previous` of its
 * directory. Servers that share a disk may all do so at once. It waits for the disk. */
#pragma once

#include "common/checkpoint/folder.h"
#include "common/checkpoint/manifest.h"

/* Gives `previous` this checkpoint of `dir` too, as far as this disk has its files. */
MUST_USE enum status previous_add(const struct folder *dir, const struct manifest *manifest,
                                  size_t shard, struct error *err);
/* Removes from `previous` all but these steps, each a uint64_t. */
MUST_USE enum status previous_sweep(const struct folder *dir, struct bytes kept_steps,
                                    struct error *err);

bool is_previous(const struct folder *dir);
bool has_previous(const struct folder *dir);

/* A server that was not one of the job's when a model was replaced still has its share where it was
 * saved. In these two, `dir` comes from folder_open with that `root`, and may be missing. */

/* If `dir` is a `previous`, opens the directory that it lies in. */
bool previous_open_parent(struct folder *parent, const struct folder *dir, const char *root);
/* Exchanges `dir` for that directory, if only that has this checkpoint. */
void previous_locate(struct folder *dir, const char *root, const struct manifest *manifest);
