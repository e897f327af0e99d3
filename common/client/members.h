/* members.h: which ranks are to share an elastic job's virtual workers, given what its servers say
 * of each. No I/O and no clock. */
#pragma once

#include "common/wire/rank_flags.h"

/* Adds one more server's rank flags to `all`, which are as many. A rank is there, or ready, if it
 * is so for every server, and lost if it is for any. */
void members_fold(uint8_t *all, struct bytes server);
/* Whether a running job should lose a member, or gain one. */
bool members_should_change(struct bytes rank_flags);
/* Whether a load should wait for one of the first `trainers` ranks. */
bool members_are_awaited(struct bytes rank_flags, size_t trainers, bool awaits_the_lost);
/* Makes the members those that a running job should have, or one that is being loaded. */
void members_choose(uint8_t *rank_flags, size_t count, bool is_load);
