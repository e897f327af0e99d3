/* moves.h: the part of a coordinator that brings the placement into balance on the wanted servers.
 *
 * Each server that is to gain partitions pulls their rows while the job trains, and then again the
 * rows that changed meanwhile. Once such a pass is short, the members close their gates at one
 * step, a last pass makes the copies exact, and the new layout is published. */
#pragma once

#include "common/client/coordinator_state.h"

/* While the latest placement is confirmed. */
void moves_step(struct coordinator *coordinator);
bool moves_next_task(struct coordinator *coordinator, size_t slot, struct message *request);
void moves_end_task(struct coordinator *coordinator, size_t slot, const struct message *reply);
