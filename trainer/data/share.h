/* share.h: which rows of a dataset one trainer reads. Every rank works out the same division. */
#pragma once

#include "trainer/data/dataset_files.h"

enum {
    SHARE_RUN_RECORDS = 16
};

struct share {
    uint32_t *files; /* Indexes into the dataset's, rising. */
    size_t file_count;
    uint64_t bytes; /* Of those files. */
    /* [dataset.block_count]: the rank that reads each; NULL unless trainers take blocks. */
    uint32_t *block_owners;
    /* Of each `stride` runs of records in them, this trainer keeps number `offset`. The stride is 1
     * when trainers take whole files or blocks. */
    size_t stride, offset;
};

MUST_USE enum status share_init(struct share *share, const struct dataset *dataset, size_t rank,
                                size_t trainers, struct error *err);
void share_fini(struct share *share);
