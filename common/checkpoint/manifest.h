/* manifest.h: the file that makes a checkpoint real. It names every other file, with its size and
 * checksum, and holds each worker's place in the data. No I/O; any thread. */
#pragma once

#include "common/table/schema.h"

enum {
    CHECKPOINT_VERSION = 2,
    MANIFEST_BYTES_MAX = 1 << 30,
    CHAIN_LENGTH_MAX = 1000
};

/* One shard of one table. */
struct file_entry {
    uint64_t rows, bytes, checksum;
};

/* In an incremental checkpoint a share is a chain of files: a full one, then increments. All but
 * the newest are its bases. */
struct base_entry {
    uint64_t share;         /* Its index in the manifest's `files`. */
    uint64_t step, save_id; /* Of the save that wrote it. */
    struct file_entry file;
    uint64_t rows_after; /* That the share has with the next file of its chain. */
};

/* What the job's evaluations have shown. All 0 if there have been none. */
struct validation_state {
    uint64_t evaluated_step;
    /* Under early stopping: the checkpoint that did best, which is never pruned. */
    uint64_t best_step;
    double best_score;
    uint64_t evaluations_since;
};

/* One training of a model, from its start through any number of resumes. */
struct run {
    uint64_t id; /* Higher than that of the run that it replaces. */
    /* If --fresh began it: a hash of its settings, by which that command knows it again. */
    uint64_t fresh;
};

enum save_cause {
    SAVE_REGULAR,
    /* The job was ending in a failure. Such a save replaces the one of its kind before it, and
     * pushes no other out. */
    SAVE_FAILURE,
    /* The same for bad input, in a run with no other checkpoint. It gives way to mended input. */
    SAVE_PROVISIONAL,
};

struct manifest {
    uint64_t save_id; /* In every file's name and header, so two saves never mix. */
    uint64_t step;
    uint64_t saved_at_us;
    uint64_t finished; /* All ranks had completed. */
    uint64_t cause;    /* A save_cause. */
    struct run run;
    /* Under --fresh: a hash of the job before anything was inferred, inherited or decided. */
    uint64_t written_key;
    struct bytes name; /* Empty unless the job sets one. */
    uint64_t shards, trainers, workers;
    struct validation_state validation;
    struct bytes marks; /* [trainers][workers] of uint64_t */
    struct bytes files; /* [shards][tables] of file_entry */
    struct bytes bases; /* base_entry, in the order of the shares, and oldest first in each */
    struct bytes
        partitions;       /* uint16_t: each one's share. If empty, they are shard_of_partition's. */
    struct bytes servers; /* The address of each that saved it, and a NUL. It may be empty. */
    struct bytes tables;  /* An encoded schema. */
    struct bytes settings;  /* Lines of key=value, which only the job's own program reads. */
    struct bytes checksums; /* Of the data files. Only trainers read them. */
    struct bytes round,
        taken; /* Under data.watch: the files that `marks` are in, and all so far. */

    /* Set by manifest_decode. The fields above point into `encoded`, but the settings of an older
     * version into `migrated`. */
    uint64_t version;
    struct schema schema;
    struct buffer encoded, migrated;
};

void manifest_encode(const struct manifest *manifest, struct buffer *out);
/* Copies `input`. STATUS_CORRUPT if it is damaged, and STATUS_INVALID if a later release wrote it.
 * Call manifest_fini afterwards, whatever the result. */
MUST_USE enum status manifest_decode(struct bytes input, struct manifest *manifest,
                                     struct error *err);
void manifest_fini(struct manifest *manifest);

bool manifest_has_magic(struct bytes input);

/* Whether `partitions` is empty, or gives each partition one of `shards` shares. */
bool partitions_are_valid(struct bytes partitions, uint64_t shards);
size_t partitions_share_of(struct bytes partitions, size_t shards, size_t partition);

/* The count of files in a share: 1, unless it is incremental. */
size_t manifest_chain_length(const struct manifest *manifest, size_t shard, size_t table);
/* One of them. The newest, which this save wrote, is described in the form of a base too. */
struct base_entry manifest_chain_file(const struct manifest *manifest, size_t shard, size_t table,
                                      size_t index);
uint64_t manifest_share_rows(const struct manifest *manifest, size_t shard, size_t table);
size_t manifest_base_count(const struct manifest *manifest);
struct base_entry manifest_base(const struct manifest *manifest, size_t index);
/* The step of the full checkpoint that this one builds on, or its own. */
uint64_t manifest_full_step(const struct manifest *manifest);

/* Of one table over all shards: the rows that it has, and the bytes of its files, bases included.
 */
struct file_entry manifest_table_total(const struct manifest *manifest, size_t table);
/* Of the files that this save wrote, and of those together with their bases. */
uint64_t manifest_own_bytes(const struct manifest *manifest);
uint64_t manifest_chain_bytes(const struct manifest *manifest);
/* Of all lookup tables together; dense blocks and admission counts are not among them. */
uint64_t manifest_lookup_rows(const struct manifest *manifest);
