#include "common/client/members.h"

void members_fold(uint8_t *all, struct bytes server)
{
    const uint8_t *other = server.data;
    for (size_t rank = 0; rank < server.size; rank++) {
        all[rank] = (all[rank] & other[rank]) | ((all[rank] | other[rank]) & RANK_LOST);
    }
}

/* Between being there and being lost, a rank stays what it is, so a short outage changes nothing.
 */
static bool is_wanted(struct bytes rank_flags, size_t rank)
{
    if (rank_has_flag(rank_flags, rank, RANK_MEMBER)) {
        return rank == 0 || !rank_has_flag(rank_flags, rank, RANK_LOST);
    }
    return rank_has_flag(rank_flags, rank, RANK_PRESENT) &&
           rank_has_flag(rank_flags, rank, RANK_READY);
}

bool members_should_change(struct bytes rank_flags)
{
    for (size_t rank = 0; rank < rank_flags.size; rank++) {
        if (is_wanted(rank_flags, rank) != rank_has_flag(rank_flags, rank, RANK_MEMBER)) {
            return true;
        }
    }
    return false;
}

bool members_are_awaited(struct bytes rank_flags, size_t trainers, bool awaits_the_lost)
{
    for (size_t rank = 1; rank < trainers; rank++) {
        if (!rank_has_flag(rank_flags, rank, RANK_PRESENT) &&
            (awaits_the_lost || !rank_has_flag(rank_flags, rank, RANK_LOST))) {
            return true;
        }
    }
    return false;
}

void members_choose(uint8_t *rank_flags, size_t count, bool is_load)
{
    struct bytes known = {rank_flags, count};
    for (size_t rank = 0; rank < count; rank++) {
        bool is_member =
            is_load ? rank_has_flag(known, rank, RANK_PRESENT) : is_wanted(known, rank);
        rank_flags[rank] = rank == 0 || is_member ? RANK_MEMBER : 0;
    }
}
