/* row_index.h: how many rows a dataset's files have, and where the blocks of its plain text files
 * start. One pass over the files finds that, and the process keeps the result for its next dataset
 * of the same files. Any thread. */
#pragma once

#include "trainer/data/dataset_files.h"
#include "trainer/data/file_index.h"

enum {
    /* To count compressed files, every trainer has to unpack them all. So that stops here. */
    STREAM_ROWS_COUNTED_MAX = 1 << 22
};

/* Read-only once it is given out. */
struct row_index {
    bool is_complete; /* False if the streams have too many rows; nothing else is then set. */
    struct file_index *files;
    size_t file_count;
    int copy; /* A nameless file with the text of the converted files, or -1. */
    uint64_t key;
    size_t users;
};

/* False for standard input, data.pipe_command and data.watch. */
bool row_index_is_possible(const struct dataset *dataset);
MUST_USE enum status row_index_get(const struct dataset *dataset, const atomic_bool *stop,
                                   struct row_index **out, struct error *err);
void row_index_release(struct row_index *index);

/* Text that needs converting can only be read from its start. This makes `copy`, once. A file
 * system may hold the calling thread. */
MUST_USE enum status row_index_copy_converted(struct row_index *index,
                                              const struct dataset *dataset,
                                              const atomic_bool *stop, struct error *err);

/* The rows of one epoch, wrong ones included. It is 0 if they cannot be counted, and
 * STREAM_ROWS_COUNTED_MAX if compressed files have more than that. */
MUST_USE enum status row_index_count(const struct dataset *dataset, const atomic_bool *stop,
                                     uint64_t *rows, struct error *err);
