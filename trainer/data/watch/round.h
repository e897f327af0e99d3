/* round.h: under data.watch, the files that the job trains on at one time. Rank 0 picks them and
 * the servers hand the list to all ranks, so the ranks need not see a file at the same moment.
 *
 * Each file is fed as an epoch of its own. No batch spans two files, so a file that has gone moves
 * no other file's rows, and marks stay true. */
#pragma once

#include "trainer/data/dataset.h"

struct round_file {
    struct bytes name; /* Below the watched folder. */
    uint64_t size;
    uint64_t left_out; /* It went or changed, and only keeps the others in their places. */
};

/* Starts as {0}. */
struct round {
    uint64_t first; /* How many files earlier rounds had. */
    struct round_file *files;
    size_t count;
    struct buffer encoded, storage; /* The names point into the first. */
};

/* A list is a head, and then its files. */
void round_encode_head(uint64_t first, struct buffer *out);
void round_encode_file(const struct round_file *file, struct buffer *out);
/* Replaces the round. No bytes are a round with no files. */
MUST_USE enum status round_decode(struct round *round, struct bytes encoded, struct error *err);
void round_fini(struct round *round);

/* The epoch of its first file. Marks begin anew with each round, so epochs can wrap. */
static inline uint64_t round_first_epoch(const struct round *round)
{
    return round->first % JOB_EPOCHS_MAX;
}

/* Whether the file is under `root` as it was listed. */
bool round_file_is_there(const char *root, const struct round_file *file);

/* Where a rank takes a round up. */
struct round_place {
    uint64_t position;
    /* An earlier process may have left a batch on only some servers. A file that goes before its
     * turn is then not left out: the feed fails with STATUS_STALE. */
    bool is_inherited;
};

/* Opens the files that the rank has yet to read, from the epoch of its position on. STATUS_AGAIN,
 * naming it, if one is not there. */
MUST_USE enum status round_open(const struct round *round, const struct job *job, const char *root,
                                struct round_place place, struct dataset **out, struct error *err);
