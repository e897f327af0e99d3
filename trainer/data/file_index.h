/* file_index.h: how many rows one file has, and where its blocks start if it is plain text. A block
 * is a fixed number of rows, whatever their bytes. One thread at a time. */
#pragma once

#include "trainer/data/format/file_format.h"

struct file_index {
    uint64_t rows;
    uint64_t plain_bytes;          /* The sum of record_plain_size; a guess for Parquet. */
    struct data_checksum checksum; /* Of all of a text file. */
    /* The rest is only for plain text. */
    uint64_t block_rows;
    size_t blocks_max;    /* Even. Past that, blocks grow. */
    struct buffer starts; /* Of struct text_place: each block's, and then the file's end. */
    bool is_converted;    /* Its offsets are in the text as it is after conversion. */
    uint64_t copy_offset; /* What to add to those, for the row index's `copy`. */
};

/* Starts counting, or starts again. */
void file_index_start(struct file_index *index, size_t blocks_max);
/* Counts the open file's next block. STATUS_END if the file ends first. */
MUST_USE enum status file_index_count_block(struct file_index *index, struct row_file *file,
                                            bool is_stream, struct error *err);
/* Counts all of a plain file that is at its first row, on several threads. STATUS_AGAIN if it has
 * to be counted block by block instead, from a new start: it is small, or has a fault, or has a
 * quoted line break where two threads meet. */
MUST_USE enum status file_index_count_chunks(struct file_index *index, const struct row_file *file,
                                             size_t threads, struct error *err);
