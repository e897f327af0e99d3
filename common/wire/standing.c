#include "common/wire/standing.h"

size_t standing_count_members(struct bytes standings, size_t end)
{
    size_t count = 0;
    for (size_t rank = 0; rank < end; rank++) {
        count += standing_has(standings, rank, STANDING_MEMBER);
    }
    return count;
}

void standing_list_members(struct bytes standings, struct buffer *out)
{
    const char *before =
        standing_count_members(standings, standings.size) == 1 ? "rank " : "ranks ";
    for (size_t first = 0, end; first < standings.size; first = end + 1) {
        for (end = first; standing_has(standings, end, STANDING_MEMBER);) {
            end++;
        }
        if (end > first) {
            buffer_printf(out, "%s%zu", before, first);
            before = ", ";
        }
        if (end > first + 1) {
            buffer_printf(out, "-%zu", end - 1);
        }
    }
}
