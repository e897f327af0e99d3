/* share_copy.h: one disk's copy of a share of a checkpoint: the files of all its tables, bases
 * included. These calls wait for the disk. */
#pragma once

#include "common/checkpoint/rows_file.h"

enum copy_state {
    COPY_ABSENT,
    COPY_PARTIAL, /* Some of its files are missing. */
    COPY_DAMAGED, /* A file has the wrong size, or a reader has marked it. */
    COPY_WHOLE,   /* As far as can be told without reading it. */
};

struct share_copy {
    uint64_t state;
    /* The same for servers that see the very same files, as on a shared disk. 0 if it is absent. */
    uint64_t identity;
};

/* In all of these `dir` holds the steps, and may be closed unless it is to be restored. */

struct share_copy share_copy_inspect(const struct folder *dir, const struct manifest *manifest,
                                     size_t share);
/* The same for the manifest itself. */
struct share_copy share_copy_inspect_manifest(const struct folder *dir,
                                              const struct manifest *manifest);
bool share_copy_has_file(const struct folder *dir, const struct rows_key *key);
/* Leaves word, if the disk takes it, that the copy is damaged; or takes that back. */
void share_copy_mark(const struct folder *dir, const struct manifest *manifest, size_t share,
                     bool is_damaged);
bool share_copy_is_marked(const struct folder *dir, const struct manifest *manifest, size_t share);

struct share_restore {
    const struct manifest *manifest;
    size_t share;
    size_t server; /* This one's number, which keeps its temporary files apart. */
    const _Atomic bool *stop;
    /* As rows_file_open_any, for a file that this disk lacks or has damaged. */
    enum status (*open)(void *context, struct rows_file *file, const struct rows_key *key,
                        struct error *err);
    void *context;
};

/* Makes the copy whole, durably. A file that another step of `dir` has is linked, not fetched. */
MUST_USE enum status share_copy_restore(const struct folder *dir,
                                        const struct share_restore *restore, struct error *err);
