/* data_checksum.h: what a trainer has read of a data file, as it travels and is stored. A list of
 * them is in order of `file`, and may be unaligned. No I/O; any thread. */
#pragma once

#include "common/base/memory.h"

struct data_checksum {
    uint64_t file;    /* Its place among the job's files. */
    uint64_t bytes;   /* How many `crc` covers, from the file's start. */
    uint64_t crc;     /* CRC-64/XZ */
    uint64_t time_ns; /* The file's time of modification when it had those bytes. */
};

size_t data_checksum_count(struct bytes list);
struct data_checksum data_checksum_at(struct bytes list, size_t index);
/* Adds `news`, in any order, to `list`. Of two for one file, the one that covers more stays. */
MUST_USE enum status data_checksum_merge(struct buffer *list, struct bytes news, struct error *err);
