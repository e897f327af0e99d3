#include "common/wire/rank_flags.h"

size_t rank_flags_count_members(struct bytes rank_flags, size_t end)
{
    size_t count = 0;
    for (size_t rank = 0; rank < end; rank++) {
        count += rank_has_flag(rank_flags, rank, RANK_MEMBER);
    }
    return count;
}

void rank_flags_list_members(struct bytes rank_flags, struct buffer *out)
{
    const char *before =
        rank_flags_count_members(rank_flags, rank_flags.size) == 1 ? "rank " : "ranks ";
    for (size_t first = 0, end; first < rank_flags.size; first = end + 1) {
        for (end = first; rank_has_flag(rank_flags, end, RANK_MEMBER);) {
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
