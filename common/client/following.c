#include "common/client/following.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/coordinator.h"
#include "common/client/discovery.h"

enum {
    RETRY_MS = 100
};

static void begin(struct remote *remote)
{
    struct placed_job *job = remote->job;
    struct bytes header = buffer_bytes(&remote->join);
    struct message join;
    struct error err;
    enum status status = message_decode(&header, &join, &err);
    ASSERT(status == STATUS_OK);
    if (job->overrules_list) {
        log_warning(
            "the job was resized to other servers than cluster.pservers lists, and stays on "
            "them, since they hold steps that no checkpoint has. Put their list in the job "
            "file, or run `trainer resize` to move the job");
    } else if (join.join.supersedes != 0 && join.join.supersedes + 1 >= job->highest_version) {
        log_warning("the job was resized to other servers than cluster.pservers lists, and now "
                    "starts on the listed ones");
    }
    if (join.join.rank == 0) {
        struct coordinator_options options = {.replicas = job->replicas,
                                              .failover_ms = job->failover_ms,
                                              .version_min = join.join.supersedes,
                                              .saves = join.join.dir[0] != '\0',
                                              .has_own_addresses = !job->is_by_name};
        if ((job->coordinator = coordinator_create(&job->placement, &options)) == NULL) {
            remote_fail(remote, STATUS_NO_MEMORY, "out of memory");
        }
    }
    /* Only rank 0 may leave a member out of the job's steps. */
    for (size_t slot = 0; slot < job->placement.slots; slot++) {
        remote->by_slot[slot]->is_excluded = false;
    }
    job->is_following = true;
    server_list_map(remote, &job->placement);
    server_list_route(remote);
}

static void follow(struct remote *remote, uint64_t now_ms)
{
    struct placed_job *job = remote->job;
    if (job->mapped_version != job->placement.version) {
        server_list_map(remote, &job->placement);
        server_list_route(remote);
    }
    for (size_t slot = 0; slot < job->placement.slots; slot++) {
        struct remote_server *server = remote->by_slot[slot];
        if (!server->is_polled && server_list_may_ask(server, now_ms)) {
            server->is_polled = true;
            server_list_ask(server, &(struct message){.type = MESSAGE_AWAIT_PLACEMENT,
                                                      .ending = true,
                                                      .await.version = job->placement.version});
        }
    }
}

static void give_orders(struct remote *remote, uint64_t now_ms)
{
    struct coordinator *coordinator = remote->job->coordinator;
    for (size_t slot = 0; slot < coordinator_latest(coordinator)->slots; slot++) {
        struct remote_server *server = remote->by_slot[slot];
        struct message request;
        if (!server_list_may_ask(server, now_ms)) {
            continue;
        }
        if (!server->is_polled && coordinator_next_place(coordinator, slot, &request)) {
            server->is_polled = true;
            server_list_ask(server, &request);
        }
        if (!server->has_task && coordinator_next_task(coordinator, slot, &request)) {
            server->has_task = true;
            server_list_ask(server, &request);
        }
    }
}

static void lead(struct remote *remote, const struct pending_work *pending, uint64_t now_ms)
{
    struct placed_job *job = remote->job;
    struct coordinator *coordinator = job->coordinator;
    const struct placement *latest = coordinator_latest(coordinator);
    const struct placement *confirmed = coordinator_confirmed(coordinator);
    if (pending->ends_save) {
        coordinator_end_save(coordinator, pending->saved_routing == remote->routing.number);
    }
    if (pending->begins_save) {
        coordinator_begin_save(coordinator);
    }
    if (pending->places_anew) {
        coordinator_place_anew(coordinator);
    }
    if (job->mapped_version != latest->version) {
        server_list_map(remote, latest);
    }
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct remote_server *server = remote->by_slot[slot];
        coordinator_set_down(coordinator, slot,
                             server->is_used ? server_list_trouble(server, now_ms)
                                             : "it is not asked");
    }
    coordinator_step(coordinator, now_ms, clock_wall_us());
    bool is_news = confirmed->version != job->placement.version;
    if (is_news) {
        job->placement = *confirmed;
        server_list_route(remote);
    }
    if (is_news || job->mapped_version != latest->version) {
        server_list_map(remote, latest);
    }
    remote->base.wants_save = coordinator_wants_save(coordinator);
    remote->is_moving = coordinator_is_moving(coordinator);
    give_orders(remote, now_ms);
}

void following_step(struct remote *remote)
{
    struct placed_job *job = remote->job;
    uint64_t now_ms = clock_ms();
    uv_mutex_lock(&remote->lock);
    struct pending_work pending = remote->pending;
    remote->pending = (struct pending_work){0};
    bool is_fixed = remote->is_fixed;
    uv_mutex_unlock(&remote->lock);
    remote->has_news = false;
    if (is_fixed) {
        return;
    }
    server_list_tick(remote, now_ms);
    if (pending.follows) {
        begin(remote);
    }
    if (job->coordinator != NULL) {
        lead(remote, &pending, now_ms);
    } else if (job->is_following) {
        follow(remote, now_ms);
    } else {
        discovery_step(remote, now_ms);
    }
    uv_mutex_lock(&remote->lock);
    if (!remote->is_settled && job->is_found && !remote->pending.follows &&
        !remote->pending.places_anew &&
        (job->coordinator == NULL || coordinator_is_settled(job->coordinator))) {
        remote->is_settled = true;
        remote_wake_all(remote);
    }
    uv_mutex_unlock(&remote->lock);
}

static void take_placement(struct placed_job *job, struct bytes encoded)
{
    struct error unused;
    if (placement_decode(encoded, &job->heard, &unused) == STATUS_OK &&
        job->heard.version > job->placement.version) {
        job->placement = job->heard;
    }
}

void following_take_reply(struct remote_server *server, uint64_t type, const struct message *reply)
{
    struct placed_job *job = server->remote->job;
    bool is_task = type == MESSAGE_PULL || type == MESSAGE_SHED;
    *(is_task ? &server->has_task : &server->is_polled) = false;
    if (!is_task && reply->status != STATUS_OK && reply->status != STATUS_MOVED) {
        server->resume_ms = clock_ms() + RETRY_MS;
    }
    if (type == MESSAGE_FIND_JOB) {
        discovery_take_reply(server, reply);
    } else if (type == MESSAGE_AWAIT_PLACEMENT) {
        take_placement(job,
                       reply->status == STATUS_OK ? reply->found.placement : (struct bytes){0});
    } else if (server->slot != NO_SLOT) {
        (is_task ? coordinator_end_task : coordinator_end_place)(job->coordinator, server->slot,
                                                                 reply);
    }
}
