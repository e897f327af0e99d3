/* rank_flags.h: what a server knows of each rank of an elastic job, in a byte for each. No I/O. */
#pragma once

#include "common/base/memory.h"

enum rank_flag {
    RANK_MEMBER = 1,  /* It has a share of the generation's virtual workers. */
    RANK_PRESENT = 2, /* It is connected, and has been heard of late. */
    RANK_LOST = 4,    /* It has been away for too long to be waited for. */
    RANK_READY = 8    /* It has asked for a share. */
};

static inline bool rank_has_flag(struct bytes rank_flags, size_t rank, enum rank_flag flag)
{
    return rank < rank_flags.size && (((const uint8_t *)rank_flags.data)[rank] & flag) != 0;
}

/* Counts the members among the ranks below `end`. */
size_t rank_flags_count_members(struct bytes rank_flags, size_t end);
/* Appends "rank 0", or "ranks 0-2, 5". */
void rank_flags_list_members(struct bytes rank_flags, struct buffer *out);
