/* server_list.h: a remote link's servers: which it talks to, which are down, and whom calls go to.
 * The I/O thread, or any before that runs. */
#pragma once

#include "common/client/remote_state.h"
#include "common/wire/placement.h"

/* What a link knows of a job in sync mode, whose partitions may move. */
struct placed_job {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES];
    uint64_t replicas, failover_ms;
    struct placement placement; /* The one that calls go by; at first version 0, as listed. */
    struct placement heard;     /* Room for one that has just come. */
    bool is_by_name;            /* Slots go by the placement's addresses, and not by the list. */
    bool is_in_use;             /* A server has told of trainers that go by a placement. */
    bool overrules_list;        /* For the sake of steps that no checkpoint has. */
    uint64_t highest_version;   /* Discovery follows none below it, unless the job is in use. */
    bool is_found, is_following;
    struct coordinator *coordinator; /* At rank 0. */
    uint64_t mapped_version;
    uint64_t ticked_ms;
    /* Silence before these does not count: this process was frozen; the servers were starting. */
    uint64_t awake_ms, last_arrival_ms;
    size_t arrivals;
};

/* Finds the server with this address, or adds it. It is not used yet. */
MUST_USE enum status server_list_add(struct remote *remote, const char *address,
                                     struct remote_server **out, struct error *err);
/* For a link with no placement. */
void server_list_route_to_listed(struct remote *remote);

/* Gives each slot its server, and talks to those that the placement has a use for. */
void server_list_map(struct remote *remote, const struct placement *placement);
/* Has calls go by job->placement, whose slots must be mapped. */
void server_list_route(struct remote *remote);

/* Call it at every tick, before the next two. */
void server_list_tick(struct remote *remote, uint64_t now_ms);
/* Why the server counts as down, or NULL if it does not. */
const char *server_list_trouble(const struct remote_server *server, uint64_t now_ms);
bool server_list_may_ask(const struct remote_server *server, uint64_t now_ms);
/* A request of the link's own. */
void server_list_ask(struct remote_server *server, struct message *request);
