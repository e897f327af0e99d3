/* resizing.h: the part of a coordinator that changes which servers are wanted. */
#pragma once

#include "common/client/coordinator_state.h"

/* `wanted` is a list of addresses. A resize that is still under way gives way to this one. */
void resizing_begin(struct coordinator *coordinator, uint64_t id, struct bytes wanted);
/* The job stays on the servers that it had. */
void resizing_refuse(struct coordinator *coordinator, const char *cause);
/* In `latest`, before it is published: the wanted servers have the partitions. */
void resizing_note_moved(struct coordinator *coordinator);
/* Refuses a resize whose servers stay away, and forgets the servers that have left. */
void resizing_step(struct coordinator *coordinator);
