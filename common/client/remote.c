#include "common/client/remote.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/client/coordinator.h"
#include "common/client/discovery.h"
#include "common/client/following.h"
#include "common/client/remote_call.h"

#include <stdlib.h>

enum {
    TICK_MS = 10,
    REFUSED_REST_MS = 1000
};

/* The I/O thread */

static void on_answered(void *owner, struct exchange *exchange)
{
    struct remote_server *server = owner;
    struct remote *remote = server->remote;
    if (exchange->is_own) {
        following_take_reply(server, exchange->type, &exchange->reply);
        remote->has_news = true;
        if (!server->channel.stopped) {
            uv_async_send(&remote->bell);
        }
    }
    remote_call_answer(remote, exchange);
}

static void on_failed(void *owner, enum status status, const char *cause)
{
    struct remote_server *server = owner;
    if (server->is_member) {
        server->resume_ms = 0;
        remote_fail(server->remote, status, cause);
    } else {
        server->resume_ms = clock_ms() + REFUSED_REST_MS;
        channel_reset(&server->channel);
    }
}

static void on_tick(uv_timer_t *timer)
{
    struct remote *remote = timer->data;
    for (struct remote_server *server = SLIST_FIRST(&remote->servers); server != NULL;
         server = SLIST_NEXT(server, list)) {
        channel_tick(&server->channel);
    }
    if (remote->job != NULL) {
        following_step(remote);
    }
}

static void on_bell(uv_async_t *bell)
{
    struct remote *remote = bell->data;
    struct exchange_queue submitted = TAILQ_HEAD_INITIALIZER(submitted);
    uv_mutex_lock(&remote->lock);
    TAILQ_CONCAT(&submitted, &remote->submitted, queue);
    bool stopping = remote->stopping;
    bool is_settled = remote->is_settled;
    uv_mutex_unlock(&remote->lock);

    struct exchange *exchange;
    while ((exchange = TAILQ_FIRST(&submitted)) != NULL) {
        TAILQ_REMOVE(&submitted, exchange, queue);
        struct remote_server *server = exchange->server;
        if (server->is_member || (message_has(exchange->type, ENDS_JOB) && server->is_used &&
                                  !server->channel.stopped)) {
            channel_submit(&server->channel, exchange);
        } else {
            exchange->reply = (struct message){.status = STATUS_MOVED};
            remote_call_answer(remote, exchange);
        }
    }
    if (stopping) {
        for (struct remote_server *server = SLIST_FIRST(&remote->servers); server != NULL;
             server = SLIST_NEXT(server, list)) {
            channel_stop(&server->channel);
        }
        uv_close((uv_handle_t *)&remote->timer, NULL);
        uv_close((uv_handle_t *)&remote->bell, NULL);
    } else if (remote->job != NULL && (remote->has_news || !is_settled)) {
        following_step(remote);
    }
}

static void *run_loop(void *argument)
{
    struct remote *remote = argument;
    uv_run(&remote->loop, UV_RUN_DEFAULT);
    return NULL;
}

/* The callers' threads */

static void remote_interrupt(struct link *link, bool interrupted)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    remote->interrupted = interrupted;
    remote_wake_all(remote);
    uv_mutex_unlock(&remote->lock);
}

/* The servers may have become fewer since the caller counted them. */
static const char *remote_address(const struct link *link, size_t server)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    const struct routing *routing = &remote->routing;
    const char *name = routing->servers[MIN_OF(server, routing->map.servers - 1)]->channel.name;
    uv_mutex_unlock(&remote->lock);
    return name;
}

static void remote_begin_load(struct link *link)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    if (remote->join.size > 0) {
        remote->pending.places_anew = true;
        remote->is_settled = false;
    }
    uv_mutex_unlock(&remote->lock);
    uv_async_send(&remote->bell);
}

static void remote_plan(struct link *link, struct server_plan *plan, bool begins_save)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    remote->pending.begins_save |= begins_save;
    plan->may_change = remote->routing.map.replicas > 1 || remote->is_moving;
    plan->routing = remote->routing.number;
    plan->servers = remote->routing.map.servers;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        plan->writers[p] = remote->routing.map.owners[p][0];
    }
    uv_mutex_unlock(&remote->lock);
}

static void remote_end_save(struct link *link, const struct server_plan *saved)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    remote->pending.begins_save = false;
    remote->pending.ends_save = true;
    remote->pending.saved_routing = saved != NULL ? saved->routing : 0;
    link->wants_save = false;
    uv_mutex_unlock(&remote->lock);
}

static void remote_destroy(struct link *link)
{
    struct remote *remote = (struct remote *)link;
    if (remote->bell.data != NULL) {
        uv_mutex_lock(&remote->lock);
        remote->stopping = true;
        uv_async_send(&remote->bell);
        uv_mutex_unlock(&remote->lock);
        if (!remote->thread.running) {
            run_loop(remote);
        }
        thread_join(&remote->thread);
    }
    if (remote->has_loop) {
        uv_loop_close(&remote->loop);
    }
    struct remote_server *later = SLIST_FIRST(&remote->servers);
    for (struct remote_server *server; (server = later) != NULL; free(server)) {
        later = SLIST_NEXT(server, list);
        channel_fini(&server->channel, &remote->spare);
    }
    struct exchange *next = TAILQ_FIRST(&remote->spare);
    for (struct exchange *exchange; (exchange = next) != NULL; free(exchange)) {
        next = TAILQ_NEXT(exchange, queue);
        packet_fini(&exchange->packet);
        buffer_fini(&exchange->reply_body);
    }
    if (remote->job != NULL) {
        coordinator_destroy(remote->job->coordinator);
    }
    free(remote->job);
    buffer_fini(&remote->join);
    uv_mutex_destroy(&remote->lock);
    tls_context_destroy(remote->own_tls);
    free(remote);
}

static enum status describe_job(struct remote *remote, const struct remote_job *given,
                                struct error *err)
{
    struct placed_job *job = remote->job = calloc(1, sizeof *job);
    if (job == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TEXT_COPY(job->name, given->name);
    TEXT_COPY(job->dir, given->dir);
    job->replicas = given->replicas;
    job->failover_ms = MIN_OF(given->failover_ms, remote->deadline_ms / 2);
    if (!discovery_go_by_list(remote)) {
        return FAIL(err, STATUS_INVALID, "the addresses are over %d bytes long together",
                    ADDRESSES_BYTES_MAX);
    }
    return STATUS_OK;
}

static enum status start(struct remote *remote, const char *const *servers,
                         const struct remote_job *job, struct error *err)
{
    for (size_t i = 0; i < remote->listed_count; i++) {
        TRY(server_list_add(remote, servers[i], &remote->listed[i], err));
    }
    server_list_route_to_listed(remote);
    remote->is_settled = job == NULL;
    if (job != NULL) {
        TRY(describe_job(remote, job, err));
    }
    int result = uv_loop_init(&remote->loop);
    remote->has_loop = result == 0;
    result = result == 0 ? uv_async_init(&remote->loop, &remote->bell, on_bell) : result;
    if (result != 0) {
        return FAIL(err, STATUS_IO, "cannot make an event loop: %s", uv_strerror(result));
    }
    uv_timer_init(&remote->loop, &remote->timer);
    remote->bell.data = remote->timer.data = remote;
    uv_timer_start(&remote->timer, on_tick, 0, TICK_MS);
    return thread_start(&remote->thread, "sherd-io", run_loop, remote, err);
}

static enum status create(const char *const *servers, size_t count, const struct tls_context *tls,
                          uint64_t deadline_ms, const struct remote_job *job, struct link **out,
                          struct error *err)
{
    static const struct link_ops ops = {.call_create = remote_call_create,
                                        .call_destroy = remote_call_destroy,
                                        .call_start = remote_call_start,
                                        .call_wait = remote_call_wait,
                                        .interrupt = remote_interrupt,
                                        .destroy = remote_destroy,
                                        .address = remote_address,
                                        .begin_load = remote_begin_load,
                                        .plan = remote_plan,
                                        .end_save = remote_end_save};
    static const struct channel_events events = {on_answered, on_failed};
    if (count == 0 || count > SERVERS_MAX) {
        return FAIL(err, STATUS_INVALID, "a job has from 1 to %d servers", SERVERS_MAX);
    }
    struct remote *remote = calloc(1, sizeof *remote);
    if (remote == NULL || uv_mutex_init(&remote->lock) != 0) {
        free(remote);
        return FAIL_NO_MEMORY(err);
    }
    remote->base.ops = &ops;
    remote->base.tls = tls;
    remote->events = &events;
    remote->deadline_ms = deadline_ms;
    remote->listed_count = count;
    TAILQ_INIT(&remote->submitted);
    TAILQ_INIT(&remote->spare);
    enum status status = start(remote, servers, job, err);
    if (status != STATUS_OK) {
        remote_destroy(&remote->base);
        return status;
    }
    *out = &remote->base;
    return STATUS_OK;
}

enum status remote_create_with(const char *const *servers, size_t count,
                               const struct tls_context *tls, uint64_t deadline_ms,
                               struct link **out, struct error *err)
{
    return create(servers, count, tls, deadline_ms, NULL, out, err);
}

enum status remote_create_for(const struct remote_job *job, const char *const *servers,
                              size_t count, const char *secret_file, uint64_t deadline_ms,
                              struct link **out, struct error *err)
{
    struct tls_context *tls;
    TRY(tls_context_create(secret_file, TLS_CLIENT, &tls, err));
    enum status status = create(servers, count, tls, deadline_ms, job, out, err);
    if (status == STATUS_OK) {
        ((struct remote *)*out)->own_tls = tls;
    } else {
        tls_context_destroy(tls);
    }
    return status;
}

enum status remote_create(const char *const *servers, size_t count, const char *secret_file,
                          uint64_t deadline_ms, struct link **out, struct error *err)
{
    return remote_create_for(NULL, servers, count, secret_file, deadline_ms, out, err);
}
