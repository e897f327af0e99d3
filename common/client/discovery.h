/* discovery.h: how a link finds a job's servers before it joins. It asks the listed ones for their
 * placement, goes where the highest points, and does without as many as the replicas allow. The I/O
 * thread. */
#pragma once

#include "common/client/server_list.h"

/* Starts from the listed servers, as version 0. False if their addresses are too long. */
MUST_USE bool discovery_go_by_list(struct remote *remote);
void discovery_step(struct remote *remote, uint64_t now_ms);
void discovery_take_reply(struct remote_server *server, const struct message *reply);
