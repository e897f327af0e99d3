/* route.h: splits a transfer's rows among the servers that own them, and puts the replies back in
 * the caller's order. No I/O. One thread at a time. */
#pragma once

#include "common/wire/payload.h"
#include "common/wire/placement.h"

struct route_map {
    size_t servers, replicas;
    uint16_t owners[PARTITION_COUNT][REPLICAS_MAX]; /* Of the first `replicas`, any but the first
                                                      may be NO_OWNER. */
};

/* Starts as {0}, and keeps its memory from one transfer to the next. */
struct route {
    const struct schema *schema;
    const struct route_map *map;
    size_t servers;
    size_t copies;            /* A send goes to every owner, and a prefetch to the first. */
    struct buffer caller;     /* struct rows [tables]: as the caller gave them. */
    struct buffer shares;     /* struct rows [servers][tables] */
    struct buffer partitions; /* uint16_t for each id, in table order. */
    struct buffer widened;    /* The floats of replies that came as bf16. */
};

/* `map` must stay until the next plan. */
MUST_USE bool route_plan(struct route *route, const struct schema *schema,
                         const struct route_map *map, const struct message *request,
                         const struct rows *rows);
void route_fini(struct route *route);

/* How many ids go to this server. */
size_t route_count(const struct route *route, size_t server);
/* Appends each server's payload to bodies[server]. A server with no ids may have NULL. */
MUST_USE bool route_pack(struct route *route, const struct message *request,
                         struct buffer *const *bodies);

/* Takes a server's reply to a prefetch. False if its size is wrong. */
MUST_USE bool route_accept(struct route *route, const struct message *request, size_t server,
                           struct bytes values);
/* Once every reply is accepted: fills the caller's rows. */
void route_unpack(struct route *route, const struct message *request);
