/* dataset_files.h: the inside of a dataset. Private to data/. */
#pragma once

#include "common/wire/data_checksum.h"
#include "trainer/data/dataset.h"
#include "trainer/data/parse/column_layout.h"

struct data_file {
    char *path;
    uint64_t size;
    /* Neither is set in a round. The digest is of samples of this file and of all before it. */
    uint64_t time_ns, digest;
    size_t first_block;    /* How many blocks the files before it have. Not set in a round. */
    struct layout *layout; /* In a round, NULL if this rank has nothing to read in it. */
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
    /* A round's file i is all of epoch `first_epoch` + i. */
    bool is_round;
    bool is_inherited; /* As in struct round_place. */
    uint64_t first_epoch;
};

/* Sets `edits`, and the identity with it. */
void dataset_set_edits(struct dataset *dataset, uint64_t edits);

/* Adds to a watched file's STATUS_INVALID how the job can go on. Returns `status`. */
enum status dataset_advise(enum status status, struct error *err);
