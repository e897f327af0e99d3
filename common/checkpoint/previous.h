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
