#include "common/client/server_list.h"

#include "common/base/clock.h"

#include <stdlib.h>

enum status server_list_add(struct remote *remote, const char *address, struct remote_server **out,
                            struct error *err)
{
    uint64_t attempts = 0;
    for (*out = SLIST_FIRST(&remote->servers); *out != NULL; *out = SLIST_NEXT(*out, list)) {
        if (remote->job != NULL && strcmp((*out)->channel.name, address) == 0) {
            return STATUS_OK;
        }
        attempts = MAX_OF(attempts, (*out)->channel.attempts);
    }
    struct remote_server *server = calloc(1, sizeof *server);
    if (server == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    server->remote = remote;
    server->slot = NO_SLOT;
    SLIST_INSERT_HEAD(&remote->servers, server, list);
    TRY(channel_init(&server->channel, address, &remote->loop, remote->deadline_ms, remote->events,
                     server, err));
    server->channel.tls = remote->base.tls;
    server->channel.attempts = attempts; /* It may be another name for a server that was joined. */
    server->channel.stopped = true;
    *out = server;
    return STATUS_OK;
}

static void set_used(struct remote_server *server, bool is_used)
{
    if (is_used && !server->is_used) {
        channel_resume(&server->channel);
        server->channel.heard_ms = clock_ms();
        server->channel.has_answered = false;
    } else if (!is_used && server->is_used) {
        channel_stop(&server->channel);
        channel_reset(&server->channel);
    }
    server->is_used = is_used;
}

static void set_member(struct remote_server *server, bool is_member)
{
    if (is_member && !server->is_member) {
        server->channel.needed_ms = clock_ms();
    }
    server->channel.is_optional = !is_member;
    server->is_member = is_member;
}

static void map_by_formula(struct route_map *map)
{
    map->replicas = 1;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        map->owners[p][0] = (uint16_t)shard_of_partition(p, map->servers);
    }
}

void server_list_route_to_listed(struct remote *remote)
{
    struct routing *routing = &remote->routing;
    routing->number = 1;
    routing->slots = routing->map.servers = remote->listed_count;
    remote->base.servers = remote->listed_count;
    for (size_t slot = 0; slot < remote->listed_count; slot++) {
        struct remote_server *server = routing->servers[slot] = remote->listed[slot];
        routing->slot_of[slot] = (uint16_t)(server->slot = slot);
        remote->by_slot[slot] = server;
        set_used(server, true);
        set_member(server, true);
    }
    map_by_formula(&routing->map);
}

/* The link joins a server by itself from now on, and tells it whether its rows still count. */
static void enlist(struct remote_server *server)
{
    struct remote *remote = server->remote;
    const struct placement *placement = &remote->job->placement;
    struct bytes header = buffer_bytes(&remote->join);
    struct message join;
    struct error err;
    enum status status = message_decode(&header, &join, &err);
    ASSERT(status == STATUS_OK);
    join.join.shard = server->slot;
    join.join.shards = MAX_OF(placement->slots, server->slot + 1);
    join.join.is_by_name = remote->job->is_by_name;
    join.join.fresh = 0;
    join.join.dropped_in =
        placement_has_role(placement, server->slot, ROLE_MEMBER) ? 0 : placement->version;
    channel_reset(&server->channel);
    channel_join_as(&server->channel, &join);
}

void server_list_map(struct remote *remote, const struct placement *placement)
{
    struct placed_job *job = remote->job;
    job->is_by_name |= placement->resize != 0 || placement->slots != remote->listed_count;
    job->mapped_version = placement->version;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        struct remote_server **server = &remote->by_slot[slot];
        const char *address = placement_address(placement, slot);
        struct error err;
        enum status status = STATUS_OK;
        if (job->is_by_name && (*server == NULL || strcmp((*server)->channel.name, address) != 0)) {
            status = server_list_add(remote, address, server, &err);
        }
        if (status != STATUS_OK) {
            remote_fail(remote, status, err.message);
            *server = remote->listed[0];
        }
    }
    struct remote_server *server;
    for (server = SLIST_FIRST(&remote->servers); server; server = SLIST_NEXT(server, list)) {
        server->slot = NO_SLOT;
    }
    for (size_t slot = 0; slot < placement->slots; slot++) {
        remote->by_slot[slot]->slot = slot;
    }
    unsigned roles = ROLE_MEMBER | (job->is_following ? ROLE_WANTED : 0) |
                     (job->coordinator != NULL ? ROLE_REMOVED : 0);
    for (server = SLIST_FIRST(&remote->servers); server; server = SLIST_NEXT(server, list)) {
        bool was_used = server->is_used;
        set_used(server, placement_has_role(placement, server->slot, roles) ||
                             (server->is_member && placement != &job->placement));
        if (job->is_following && server->is_used &&
            (!was_used || !channel_joins(&server->channel))) {
            enlist(server);
        }
    }
}

static void map_by_owners(const struct placement *placement, const size_t *numbers,
                          struct route_map *map)
{
    map->replicas = 1;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        size_t count = placement_owner_count(placement, p);
        map->replicas = MAX_OF(map->replicas, count);
        for (size_t i = 0; i < REPLICAS_MAX; i++) {
            map->owners[p][i] = i < count ? (uint16_t)numbers[placement->owners[p][i]] : NO_OWNER;
        }
    }
}

static void find_routing(const struct remote *remote, struct routing *routing)
{
    const struct placed_job *job = remote->job;
    const struct placement *placement = &job->placement;
    size_t numbers[SERVERS_MAX];
    routing->slots = placement->slots;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        if (placement_has_role(placement, slot, ROLE_MEMBER) &&
            !remote->by_slot[slot]->is_excluded) {
            numbers[slot] = routing->map.servers++;
            routing->slot_of[numbers[slot]] = (uint16_t)slot;
            routing->servers[numbers[slot]] = remote->by_slot[slot];
        }
    }
    /* A reader has tables of its own, on whichever servers there are. */
    if (job->is_following && placement->version != 0) {
        routing->layout = placement->layout;
        map_by_owners(placement, numbers, &routing->map);
    } else {
        map_by_formula(&routing->map);
    }
}

/* Needs the lock. */
static void set_routing(struct remote *remote, const struct routing *routing)
{
    struct routing *old = &remote->routing;
    size_t servers_bytes = routing->map.servers * sizeof(struct remote_server *);
    old->slots = routing->slots;
    if (routing->layout == old->layout && routing->map.servers == old->map.servers &&
        memcmp(routing->servers, old->servers, servers_bytes) == 0 &&
        memcmp(routing->slot_of, old->slot_of, sizeof old->slot_of) == 0) {
        return;
    }
    old->number++;
    old->layout = routing->layout;
    old->standbys = 0;
    old->map = routing->map;
    memcpy(old->slot_of, routing->slot_of, sizeof old->slot_of);
    memcpy(old->servers, routing->servers, servers_bytes);
    remote->base.servers = routing->map.servers;
    remote_wake_all(remote);
}

void server_list_route(struct remote *remote)
{
    struct placed_job *job = remote->job;
    struct routing routing = {0};
    find_routing(remote, &routing);
    uv_mutex_lock(&remote->lock);
    bool is_fixed = remote->is_fixed;
    if (!is_fixed) {
        set_routing(remote, &routing);
        remote->is_by_name = job->is_by_name;
    }
    uv_mutex_unlock(&remote->lock);
    struct remote_server *server = is_fixed ? NULL : SLIST_FIRST(&remote->servers);
    for (; server != NULL; server = SLIST_NEXT(server, list)) {
        bool was_member = server->is_member;
        set_member(server, placement_has_role(&job->placement, server->slot, ROLE_MEMBER) &&
                               !server->is_excluded);
        /* The calls that wait for it go to the others now. */
        if (was_member && !server->is_member && server->is_used && job->is_following) {
            enlist(server);
        } else if (was_member && !server->is_member) {
            channel_reset(&server->channel);
        }
    }
}

void server_list_tick(struct remote *remote, uint64_t now_ms)
{
    struct placed_job *job = remote->job;
    if (now_ms - job->ticked_ms > job->failover_ms / 2) {
        job->awake_ms = now_ms;
    }
    job->ticked_ms = now_ms;
    size_t arrivals = 0;
    uv_mutex_lock(&remote->lock);
    struct routing *routing = &remote->routing;
    routing->standbys = 0;
    for (struct remote_server *server = SLIST_FIRST(&remote->servers); server != NULL;
         server = SLIST_NEXT(server, list)) {
        arrivals += server->channel.has_answered;
        size_t number = routing->map.servers + routing->standbys;
        if (job->is_following && server->is_used && !server->is_member && number < SERVERS_MAX &&
            server->channel.state == CHANNEL_READY && server_list_trouble(server, now_ms) == NULL) {
            routing->servers[number] = server;
            routing->standbys++;
        }
    }
    uv_mutex_unlock(&remote->lock);
    job->last_arrival_ms = arrivals > job->arrivals ? now_ms : job->last_arrival_ms;
    job->arrivals = arrivals;
    for (struct remote_server *server = SLIST_FIRST(&remote->servers); server != NULL;
         server = SLIST_NEXT(server, list)) {
        /* One that refused the rank while it was no member gets another try. */
        if (server->is_used && server->channel.stopped && server->resume_ms != 0 &&
            now_ms >= server->resume_ms) {
            channel_resume(&server->channel);
        }
    }
}

/* Where nothing listens any more, the process has gone, and there is no need to wait. */
const char *server_list_trouble(const struct remote_server *server, uint64_t now_ms)
{
    const struct placed_job *job = server->remote->job;
    const struct channel *channel = &server->channel;
    uint64_t since_ms = MAX_OF(channel->heard_ms, job->awake_ms);
    since_ms = channel->has_answered ? since_ms : MAX_OF(since_ms, job->last_arrival_ms);
    bool is_silent = now_ms > since_ms && now_ms - since_ms > job->failover_ms;
    bool has_run =
        channel->has_answered || (job->placement.version != 0 &&
                                  placement_has_role(&job->placement, server->slot, ROLE_MEMBER));
    return is_silent || (has_run && channel->is_refused) ? channel->trouble : NULL;
}

bool server_list_may_ask(const struct remote_server *server, uint64_t now_ms)
{
    return server->is_used && !server->channel.stopped && now_ms >= server->resume_ms;
}

void server_list_ask(struct remote_server *server, struct message *request)
{
    struct remote *remote = server->remote;
    uv_mutex_lock(&remote->lock);
    request->id = ++remote->last_id;
    struct exchange *exchange = remote_take_exchange(remote, server, request);
    uv_mutex_unlock(&remote->lock);
    if (exchange != NULL) {
        exchange->is_own = true;
        packet_begin(&exchange->packet, request);
        channel_submit(&server->channel, exchange);
    }
    if (exchange == NULL || exchange->packet.body.failed) {
        remote_fail(remote, STATUS_NO_MEMORY, "out of memory");
    }
}
