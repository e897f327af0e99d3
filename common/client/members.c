#include "common/client/members.h"

void members_fold(uint8_t *all, struct bytes server)
{
    const uint8_t *other = server.data;
    for (size_t rank = 0; rank < server.size; rank++) {
        all[rank] = (all[rank] & other[rank]) | ((all[rank] | other[rank]) & STANDING_LOST);
    }
}

/* Between being there and being lost, a rank stays what it is, so a short outage changes nothing.
 */
static bool is_wanted(struct bytes standings, size_t rank)
{
    if (standing_has(standings, rank, STANDING_MEMBER)) {
        return rank == 0 || !standing_has(standings, rank, STANDING_LOST);
    }
    return standing_has(standings, rank, STANDING_THERE) &&
           standing_has(standings, rank, STANDING_READY);
}

bool members_should_change(struct bytes standings)
{
    for (size_t rank = 0; rank < standings.size; rank++) {
        if (is_wanted(standings, rank) != standing_has(standings, rank, STANDING_MEMBER)) {
            return true;
        }
    }
    return false;
}

bool members_are_awaited(struct bytes standings, size_t trainers, bool awaits_the_lost)
{
    for (size_t rank = 1; rank < trainers; rank++) {
        if (!standing_has(standings, rank, STANDING_THERE) &&
            (awaits_the_lost || !standing_has(standings, rank, STANDING_LOST))) {
            return true;
        }
    }
    return false;
}

void members_choose(uint8_t *standings, size_t count, bool is_load)
{
    struct bytes known = {standings, count};
    for (size_t rank = 0; rank < count; rank++) {
        bool is_member =
            is_load ? standing_has(known, rank, STANDING_THERE) : is_wanted(known, rank);
        standings[rank] = rank == 0 || is_member ? STANDING_MEMBER : 0;
    }
}
