/* share.h: which rows of a dataset one trainer reads. Every rank works out the same division. */
#pragma once

#include "trainer/data/dataset_files.h"

enum {
    SHARE_BLOCK_RECORDS = 16
};

struct share {
    uint32_t *files; /* Indexes into the dataset's, rising. */
    size_t file_count;
    uint64_t bytes; /* Of those files. */
    /* Of each `stride` blocks of records in them, this trainer keeps number `offset`. The stride
     * is 1 when trainers take whole files. */
    size_t stride, offset;
};

MUST_USE enum status share_init(struct share *share, const struct dataset *dataset, size_t rank,
                                size_t trainers, struct error *err);
void share_fini(struct share *share);
