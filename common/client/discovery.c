#include "common/client/discovery.h"

#include "common/base/log.h"
#include "common/base/text.h"

static bool is_wanted(const struct placement *placement, size_t slot)
{
    return placement_has_role(placement, slot, ROLE_WANTED);
}

/* Before the resize that is under way. */
static bool was_wanted(const struct placement *placement, size_t slot)
{
    return placement_has_role(placement, slot, ROLE_WANTED | ROLE_REMOVED) &&
           !placement_has_role(placement, slot, ROLE_ADDED);
}

static bool lists_just(const struct remote *remote, const struct placement *placement,
                       bool (*counts)(const struct placement *, size_t))
{
    size_t count = 0;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        count += counts(placement, slot);
    }
    bool is_same = count == remote->listed_count;
    for (size_t i = 0; is_same && i < remote->listed_count; i++) {
        is_same = counts(placement, placement_slot_of(placement, remote->listed[i]->channel.name));
    }
    return is_same;
}

/* A job file may be behind a resize, or ahead of one. While a trainer runs the job, the placement
 * says where it is. Once all have stopped, the file does; but until a resize has moved the job,
 * the old list still says the same. */
static bool goes_by_name(const struct remote *remote, const struct placement *found,
                         const struct message *reply)
{
    bool is_in_use = reply->found.trainers > 0;
    if (found->resize != 0) {
        return remote->job->is_by_name || is_in_use || lists_just(remote, found, is_wanted) ||
               (found->resize_state == RESIZE_MOVING && lists_just(remote, found, was_wanted));
    }
    return remote->job->is_by_name || (is_in_use && reply->found.phase == PHASE_RUNNING &&
                                       found->slots != remote->listed_count);
}

/* Each trainer may have addresses of its own for the servers of a job that was never resized. */
static bool take_listed_addresses(const struct remote *remote, struct placement *found)
{
    bool fits = true;
    for (size_t slot = 0; slot < found->slots; slot++) {
        fits &= placement_set_address(found, slot, remote->listed[slot]->channel.name);
    }
    return fits;
}

static void set_superseded(struct remote *remote, uint64_t version)
{
    uv_mutex_lock(&remote->lock);
    remote->supersedes = version;
    uv_mutex_unlock(&remote->lock);
}

void discovery_take_reply(struct remote_server *server, const struct message *reply)
{
    struct remote *remote = server->remote;
    struct placed_job *job = remote->job;
    struct placement *found = &job->heard;
    struct error cause;
    server->has_told = reply->status == STATUS_OK;
    if (reply->status != STATUS_OK && reply->status != STATUS_MOVED) {
        error_set(&cause, "server %s: %s", server->channel.name, reply->error);
        remote_fail(remote, (enum status)reply->status, cause.message);
    }
    if (job->is_found || reply->status != STATUS_OK ||
        placement_decode(reply->found.placement, found, &cause) != STATUS_OK ||
        found->version <= job->placement.version) {
        return;
    }
    if (goes_by_name(remote, found, reply)) {
        job->is_by_name = true;
        job->placement = *found;
        /* A server that the job has left may have answered first, and seen no trainer. */
        set_superseded(remote, 0);
    } else if (found->resize != 0) {
        set_superseded(remote, MAX_OF(remote->supersedes, found->version));
    } else if (found->slots == remote->listed_count && reply->found.slot == server->slot &&
               take_listed_addresses(remote, found)) {
        job->placement = *found;
    }
}

static void exclude_those_down(struct remote *remote, uint64_t now_ms)
{
    const struct placed_job *job = remote->job;
    const struct placement *placement = &job->placement;
    bool is_down[SERVERS_MAX] = {0};
    bool has_news = false;
    size_t count = 0;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        is_down[slot] = placement_has_role(placement, slot, ROLE_MEMBER) &&
                        server_list_trouble(remote->by_slot[slot], now_ms) != NULL;
        has_news |= is_down[slot] && !remote->by_slot[slot]->is_excluded;
        count += is_down[slot];
    }
    if (!has_news || count >= job->replicas || count == placement_count(placement, ROLE_MEMBER) ||
        (placement->version != 0 && !placement_survives(placement, is_down))) {
        return;
    }
    for (size_t slot = 0; slot < placement->slots; slot++) {
        struct remote_server *server = remote->by_slot[slot];
        if (is_down[slot] && !server->is_excluded) {
            log_warning("going on without server %s: %s", server->channel.name,
                        server->channel.trouble);
        }
        server->is_excluded = is_down[slot];
    }
    server_list_route(remote);
}

void discovery_step(struct remote *remote, uint64_t now_ms)
{
    struct placed_job *job = remote->job;
    if (job->mapped_version != job->placement.version) {
        for (size_t slot = 0; slot < SERVERS_MAX && remote->by_slot[slot] != NULL; slot++) {
            remote->by_slot[slot]->is_excluded = false;
        }
        server_list_map(remote, &job->placement);
        server_list_route(remote);
    }
    exclude_those_down(remote, now_ms);
    bool is_found = true;
    for (size_t slot = 0; slot < job->placement.slots && !job->is_found; slot++) {
        struct remote_server *server = remote->by_slot[slot];
        if (!server->is_member || server->has_told) {
            continue;
        }
        is_found = false;
        if (!server->is_polled && server_list_may_ask(server, now_ms)) {
            struct message request = {.type = MESSAGE_FIND_JOB};
            TEXT_COPY(request.find.name, job->name);
            TEXT_COPY(request.find.dir, job->dir);
            server->is_polled = true;
            server_list_ask(server, &request);
        }
    }
    job->is_found = is_found;
}
