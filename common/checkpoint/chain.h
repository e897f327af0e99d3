/* chain.h: a share read as one set of rows, whether it is one file or a full file and increments.
 * One thread for each read. */
#pragma once

#include "common/checkpoint/rows_file.h"

struct chain {
    const struct manifest *manifest;
    size_t table, shard;
    void *context;
    /* As rows_file_open. One file is open at a time. */
    enum status (*open)(void *context, struct rows_file *file, const struct rows_key *key,
                        struct error *err);
    /* Gets whole rows, 1 MiB at most. Deleted ones never come. */
    enum status (*visit)(void *context, struct bytes rows, struct error *err);
};

/* In both, damage is STATUS_CORRUPT, and may be found as late as after the last rows. */

/* Visits each row once. That takes 10 bytes of memory for each id in the increments. */
MUST_USE enum status chain_read(const struct chain *chain, struct error *err);
/* Visits the files oldest first, for a visitor in which a row replaces the one with its id. */
MUST_USE enum status chain_replay(const struct chain *chain, struct error *err);

/* Reads one file through. STATUS_CANCELLED once `stop`, which may be NULL, is true. */
MUST_USE enum status chain_verify_file(const struct folder *dir, const struct rows_key *key,
                                       const _Atomic bool *stop, struct error *err);
/* Reads every file of a share, and appends a message and a NUL to `damage` for each that is not
 * whole, which is no failure. */
MUST_USE enum status chain_verify(const struct folder *dir, const struct manifest *manifest,
                                  size_t table, size_t shard, const _Atomic bool *stop,
                                  struct buffer *damage, struct error *err);

/* Gives the folder `step` hard links to all the files of a share of `base`, which lies in `dir`.
 * They are durable once a file beside them has been finished. */
MUST_USE enum status chain_link(const struct folder *dir, const struct manifest *base, size_t table,
                                size_t shard, const struct folder *step, struct error *err);
