/* balance.h: spreads a placement's partitions evenly over some servers, with the replicas of each
 * on different hosts where there are enough. No I/O; any thread. */
#pragma once

#include "common/wire/placement.h"

/* Each makes the available servers the members, and gives them their partitions. `is_available` is
 * [slots], and true of at least one. */

/* For empty tables. The first owners have runs, as shard_of_partition gives them. */
void balance_anew(struct placement *placement, const bool *is_available);
/* Gives servers as few partitions as it can that they do not own yet, and returns how many. */
size_t balance_with_moves(struct placement *placement, const bool *is_available);
