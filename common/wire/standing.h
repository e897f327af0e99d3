/* standing.h: what a server knows of each rank of an elastic job, in a byte for each. No I/O. */
#pragma once

#include "common/base/memory.h"

enum standing {
    STANDING_MEMBER = 1, /* It has a share of the generation's virtual workers. */
    STANDING_THERE = 2,  /* It is connected, and has been heard of late. */
    STANDING_LOST = 4,   /* It has been away for too long to be waited for. */
    STANDING_READY = 8   /* It has asked for a share. */
};

static inline bool standing_has(struct bytes standings, size_t rank, enum standing flag)
{
    return rank < standings.size && (((const uint8_t *)standings.data)[rank] & flag) != 0;
}

/* Counts the members among the ranks below `end`. */
size_t standing_count_members(struct bytes standings, size_t end);
/* Appends "rank 0", or "ranks 0-2, 5". */
void standing_list_members(struct bytes standings, struct buffer *out);
