/* following.h: how a link keeps up with its job's placement. Rank 0 runs the coordinator, and the
 * other ranks wait for the servers to tell them what it has confirmed. The I/O thread. */
#pragma once

#include "common/client/server_list.h"

/* At every tick, and after a reply or new pending work. */
void following_step(struct remote *remote);
/* The reply to a request of the link's own. It only takes note. */
void following_take_reply(struct remote_server *server, uint64_t type, const struct message *reply);
