/* members.h: which ranks are to share an elastic job's virtual workers, given what its servers say
 * of each. No I/O and no clock. */
#pragma once

#include "common/wire/standing.h"

/* Adds one more server's standings to `all`, which are as many. A rank is there, or ready, if it is
 * so for every server, and lost if it is for any. */
void members_fold(uint8_t *all, struct bytes server);
/* Whether a running job should lose a member, or gain one. */
bool members_should_change(struct bytes standings);
/* Whether a load should wait for one of the first `trainers` ranks. */
bool members_are_awaited(struct bytes standings, size_t trainers, bool awaits_the_lost);
/* Makes the members those that a running job should have, or one that is being loaded. */
void members_choose(uint8_t *standings, size_t count, bool is_load);
