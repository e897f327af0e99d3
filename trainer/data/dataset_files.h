/* dataset_files.h: the inside of a dataset. Private to data/. */
#pragma once

#include "common/base/hash.h"
#include "common/wire/data_checksum.h"
#include "trainer/data/dataset.h"
#include "trainer/data/parse/column_layout.h"
#include "trainer/data/parse/item_list.h"

struct data_file {
    char *path;
    uint64_t size;
    /* Neither is set in a round. The digest is of samples of this file and of all before it. */
    uint64_t time_ns, digest;
    size_t first_block;    /* How many blocks the files before it have. Not set in a round. */
    struct layout *layout; /* In a round, NULL if there is nothing to read in it. */
    bool is_stream;        /* It can only be read from its start. Not set in a round. */
};

struct dataset {
    const struct job *job;
    bool with_labels;
    struct conf_strings kept;
    enum dataset_part part;
    struct data_file *files; /* Those that have rows, in input order. */
    size_t file_count, block_count;
    char identity[112];
    uint64_t edits; /* How often the files have changed in ways that their samples do not show. */
    struct data_checksum *checksums; /* [block_count], or NULL. Only checksums.c may look inside. */
    struct item_list *candidates;    /* Empty until candidates.c lists them. NULL in a round. */
    /* A round's file i is all of epoch `first_epoch` + i. */
    bool is_round;
    bool is_inherited; /* As in struct round_place. */
    uint64_t first_epoch;
};

/* Whether a file's row, counted from 0, is in the dataset's part. A row is held out by its place:
 * not by the seed, and not by its text, which would put all equal rows on one side. */
static inline bool dataset_has_row(const struct dataset *dataset, size_t file, uint64_t row)
{
    if (dataset->part == PART_ALL) {
        return true;
    }
    uint64_t draw = hash_draw(hash_draw(0, file), row);
    bool is_held_out = (double)(draw >> 11) * 0x1p-53 < dataset->job->data.eval_fraction;
    return is_held_out == (dataset->part == PART_HELD_OUT);
}

/* How many of the rows from `first` to `end` are. */
uint64_t dataset_rows_in_part(const struct dataset *dataset, size_t file, uint64_t first,
                              uint64_t end);

/* Sets `edits`, and the identity with it. */
void dataset_set_edits(struct dataset *dataset, uint64_t edits);

/* Adds to a watched file's STATUS_INVALID how the job can go on. Returns `status`. */
enum status dataset_advise(enum status status, struct error *err);
