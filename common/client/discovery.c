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

static bool is_in_use(const struct remote *remote, const struct placement *found,
                      const struct found_job *reply)
{
    return reply->trainers > 0 && (found->resize != 0 || (reply->phase == PHASE_RUNNING &&
                                                          found->slots != remote->listed_count));
}

/* Until a resize has moved the job, the old list still says the same. */
static bool list_agrees(const struct remote *remote, const struct placement *found)
{
    return lists_just(remote, found, is_wanted) ||
           (found->resize_state == RESIZE_MOVING && lists_just(remote, found, was_wanted));
}

/* A list with a server that the job has never had is not one from before a resize. */
static bool old_list_would_lose_steps(const struct remote *remote, const struct placement *found,
                                      const struct found_job *reply)
{
    bool would = reply->phase == PHASE_RUNNING && reply->step > reply->saved_step;
    for (size_t i = 0; would && i < remote->listed_count; i++) {
        would = placement_slot_of(found, remote->listed[i]->channel.name) < found->slots;
    }
    return would;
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

bool discovery_go_by_list(struct remote *remote)
{
    struct placed_job *job = remote->job;
    bool fits = true;
    job->is_by_name = job->overrules_list = false;
    placement_init(&job->placement, job->replicas);
    for (size_t slot = 0; fits && slot < remote->listed_count; slot++) {
        remote->by_slot[slot] = remote->listed[slot];
        fits = placement_set_address(&job->placement, slot, remote->listed[slot]->channel.name);
        job->placement.roles[slot] = ROLE_WANTED | ROLE_MEMBER;
    }
    return fits;
}

/* Without this, a job that was resized would not give way to one on the listed servers. */
static void supersede(struct remote *remote, const struct placement *placement)
{
    if (placement->resize != 0) {
        set_superseded(remote, MAX_OF(remote->supersedes, placement->version));
    }
}

static void return_to_list(struct remote *remote)
{
    supersede(remote, &remote->job->placement);
    bool fits = discovery_go_by_list(remote);
    ASSERT(fits); /* It did when the link was made. */
    remote->job->mapped_version = UINT64_MAX;
}

/* A job file may be behind a resize, or ahead of one. While a trainer runs the job, the placement
 * says where it is. Once all have stopped, the file does, unless an old one would cost steps. Only
 * the highest placement is judged: a server that a restart has left out keeps an earlier one. */
static void judge(struct remote_server *server, struct placement *found,
                  const struct found_job *reply)
{
    struct remote *remote = server->remote;
    struct placed_job *job = remote->job;
    bool is_highest = found->version >= job->highest_version;
    bool may_follow = is_highest && found->resize != 0;
    bool is_undisputed = job->is_in_use || (may_follow && list_agrees(remote, found));
    job->highest_version = MAX_OF(job->highest_version, found->version);
    if (is_undisputed || (may_follow && old_list_would_lose_steps(remote, found, reply))) {
        job->is_by_name = true;
        job->overrules_list = !is_undisputed;
        job->placement = *found;
        /* A server that the job has left may have answered first, and seen no trainer. */
        set_superseded(remote, 0);
        return;
    }
    supersede(remote, found);
    if (!is_highest) {
        return;
    }
    return_to_list(remote);
    if (found->resize == 0 && found->slots == remote->listed_count && reply->slot == server->slot &&
        take_listed_addresses(remote, found)) {
        job->placement = *found;
    }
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
    job->is_in_use |= is_in_use(remote, found, &reply->found);
    judge(server, found, &reply->found);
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

static bool lacks_a_member(const struct remote *remote, uint64_t now_ms)
{
    bool lacks = false;
    for (size_t slot = 0; !lacks && slot < remote->job->placement.slots; slot++) {
        const struct remote_server *server = remote->by_slot[slot];
        lacks = server->is_member && server_list_trouble(server, now_ms) != NULL;
    }
    return lacks;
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
    /* The steps are lost with that server, which the list may well have been changed to avoid. */
    if (job->overrules_list && !job->is_found && lacks_a_member(remote, now_ms)) {
        job->highest_version = job->placement.version + 1;
        return_to_list(remote);
        return;
    }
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
