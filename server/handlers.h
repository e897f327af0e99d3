/* handlers.h: from a request to its encoded reply. Any thread. */
#pragma once

#include "common/wire/connection.h"
#include "server/jobs.h"
#include "server/settings.h"

struct service {
    const struct server_settings *settings;
    struct jobs *jobs;
    struct budget *budget; /* Or NULL. */
};

/* What a connection has joined. Starts as {0}. */
struct membership {
    struct hosted_job *job;
    struct seat seat;
    bool is_reader;
};

/* One request being served. It keeps its memory from one request to the next. */
struct serving {
    struct packet packet; /* The reply. First, so that a packet leads to its owner. */
    struct message request;
    uint64_t arrived_ms;
    struct buffer widened; /* The values of a send that came as bf16. */
    struct reply reply;
};

/* Returns false if the request must wait, and be given again later. Otherwise the packet holds the
 * reply, which may be a refusal. Only a JOIN changes `membership`. */
bool handle_request(const struct service *service, struct membership *membership,
                    struct serving *serving);
/* Writes a refusal into the packet. */
void refuse_request(struct serving *serving, enum status status, const char *cause);
