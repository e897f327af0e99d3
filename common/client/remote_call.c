#include "common/client/remote_call.h"

#include "common/base/clock.h"

#include <stdlib.h>

enum {
    WAIT_SLICE_MS = 60000,
    /* A request that a placement or a gate has turned away is made again after this long. */
    MOVED_RETRY_MS = 25
};

/* After most failures a call waits for all servers, so that its retry cannot overtake it. */
static bool ends_the_call(uint64_t status)
{
    return status == STATUS_STALE || status == STATUS_END || status == STATUS_UNAVAILABLE ||
           status == STATUS_DIVERGED || status == STATUS_PEER_DIVERGED || status == STATUS_INVALID;
}

void remote_call_answer(struct remote *remote, struct exchange *exchange)
{
    uv_mutex_lock(&remote->lock);
    struct remote_call *call = exchange->call;
    exchange->returned = true;
    if (call == NULL) {
        remote_recycle(remote, exchange);
    } else {
        call->is_hopeless |= ends_the_call(exchange->reply.status);
        if (--call->outstanding == 0 || call->is_hopeless) {
            uv_cond_signal(&call->wake);
        }
    }
    uv_mutex_unlock(&remote->lock);
}

/* Needs the lock. An exchange that is still out is recycled when it comes back. */
static void release_exchanges(struct remote *remote, struct remote_call *call)
{
    for (size_t i = 0; i < call->asked; i++) {
        struct exchange *exchange = call->exchanges[i];
        call->exchanges[i] = NULL;
        if (exchange != NULL && exchange->returned) {
            remote_recycle(remote, exchange);
        } else if (exchange != NULL) {
            exchange->call = NULL;
        }
    }
    call->asked = call->outstanding = 0;
    call->is_hopeless = call->is_out_of_memory = false;
    call->base.reply_count = 0;
}

void remote_call_destroy(struct call *base)
{
    struct remote_call *call = (struct remote_call *)base;
    struct remote *remote = (struct remote *)base->link;
    uv_mutex_lock(&remote->lock);
    release_exchanges(remote, call);
    LIST_REMOVE(call, all);
    uv_mutex_unlock(&remote->lock);
    uv_cond_destroy(&call->wake);
    route_fini(&call->route);
    free(call);
}

struct call *remote_call_create(struct link *link, bool interruptible)
{
    struct remote *remote = (struct remote *)link;
    struct remote_call *call = calloc(1, sizeof *call);
    if (call == NULL || uv_cond_init(&call->wake) != 0) {
        free(call);
        return NULL;
    }
    call->base = (struct call){.link = link, .replies = call->replies};
    call->interruptible = interruptible;
    uv_mutex_lock(&remote->lock);
    LIST_INSERT_HEAD(&remote->calls, call, all);
    uv_mutex_unlock(&remote->lock);
    return &call->base;
}

static bool is_asked(const struct remote_call *call, size_t server)
{
    if (call->request.type == MESSAGE_PREFETCH) {
        return route_count(&call->route, server) > 0;
    }
    if (call->request.type == MESSAGE_READ_ROWS) {
        return server == MIN_OF(call->request.catalog.read_rows.server, call->asked - 1);
    }
    bool waits = call->request.type == MESSAGE_STATE && call->request.watch.wait_ms > 0;
    return server == 0 || !(waits || message_has(call->request.type, FIRST_SERVER));
}

/* Needs the lock. */
static bool take_exchanges(struct remote *remote, struct remote_call *call)
{
    call->request.id = ++remote->last_id;
    call->asked = call->routing.map.servers;
    call->asked += message_has(call->request.type, ENDS_JOB) ? call->routing.standbys : 0;
    for (size_t i = 0; i < call->asked; i++) {
        call->bodies[i] = NULL;
        if (!is_asked(call, i)) {
            continue;
        }
        struct exchange *exchange =
            remote_take_exchange(remote, call->routing.servers[i], &call->request);
        if (exchange == NULL) {
            return false;
        }
        exchange->call = call;
        exchange->returned = true; /* Until it is submitted. */
        call->exchanges[i] = exchange;
        call->bodies[i] = &exchange->packet.body;
    }
    return true;
}

static bool joins_with_placement(const struct remote_call *call)
{
    return call->request.type == MESSAGE_JOIN && call->request.join.replicas > 0;
}

static bool encode(struct remote_call *call)
{
    struct message *request = &call->request;
    const struct routing *routing = &call->routing;
    bool wants_checksums = request->type == MESSAGE_CHECKSUMS && request->checksums.wants_all;
    for (size_t i = 0; i < call->asked; i++) {
        if (call->exchanges[i] == NULL) {
            continue;
        }
        if (joins_with_placement(call)) {
            message_set_shard(request, routing->slot_of[i], routing->slots);
        } else {
            message_set_shard(request, i, routing->map.servers);
        }
        if (wants_checksums) {
            request->checksums.wants_all = i == 0;
        }
        packet_begin(&call->exchanges[i]->packet, request);
        if (call->bodies[i]->failed) {
            return false;
        }
    }
    if (wants_checksums) {
        request->checksums.wants_all = true;
    }
    return call->rows == NULL || route_pack(&call->route, request, call->bodies);
}

/* Needs the lock. False if the call cannot go out now. */
static bool take_routing(struct remote *remote, struct remote_call *call)
{
    struct message *request = &call->request;
    release_exchanges(remote, call);
    call->is_deferred = !remote->is_settled ||
                        (request->routing != 0 && request->routing != remote->routing.number);
    if (call->is_deferred) {
        return false;
    }
    if (call->routing.number != remote->routing.number || message_has(request->type, ENDS_JOB)) {
        call->routing = remote->routing;
    }
    request->layout = call->routing.layout;
    if (joins_with_placement(call)) {
        request->join.supersedes = remote->supersedes;
        request->join.is_by_name = remote->is_by_name;
    } else if (request->type == MESSAGE_JOIN) {
        remote->is_fixed = true;
    }
    return true;
}

static void submit(struct remote *remote, struct remote_call *call)
{
    uv_mutex_lock(&remote->lock);
    bool may_start = take_routing(remote, call);
    uv_mutex_unlock(&remote->lock);
    if (!may_start) {
        return;
    }
    bool ok = call->rows == NULL || route_plan(&call->route, remote->base.schema,
                                               &call->routing.map, &call->request, call->rows);

    uv_mutex_lock(&remote->lock);
    ok = ok && take_exchanges(remote, call);
    uv_mutex_unlock(&remote->lock);

    ok = ok && encode(call);
    call->started_ms = clock_ms();

    uv_mutex_lock(&remote->lock);
    if (!ok || remote->failure != STATUS_OK) {
        release_exchanges(remote, call);
        call->is_hopeless = true;
    }
    call->is_out_of_memory = !ok;
    for (size_t i = 0; i < call->asked; i++) {
        if (call->exchanges[i] != NULL) {
            call->exchanges[i]->returned = false;
            TAILQ_INSERT_TAIL(&remote->submitted, call->exchanges[i], queue);
            call->outstanding++;
        }
    }
    uv_mutex_unlock(&remote->lock);
    uv_async_send(&remote->bell);
}

void remote_call_start(struct call *base, const struct message *request, const struct rows *rows)
{
    struct remote_call *call = (struct remote_call *)base;
    struct link *link = base->link;
    call->request = *request;
    call->request.generation = request->generation != 0 ? request->generation : link->generation;
    call->rows = rows;
    call->is_open = true;
    submit((struct remote *)link, call);
}

static const char *name_of(const struct exchange *exchange)
{
    return exchange->server->channel.name;
}

/* A server that a JOIN has missed is joined later, by the link itself. */
static bool was_turned_away(const struct remote_call *call)
{
    bool is_moved = false;
    for (size_t i = 0; i < call->asked && call->outstanding == 0; i++) {
        is_moved |= call->exchanges[i] != NULL && call->exchanges[i]->reply.status == STATUS_MOVED;
    }
    return is_moved && call->request.type != MESSAGE_JOIN;
}

/* Needs the lock. STATUS_AGAIN while there is reason to wait, or to start again. */
static enum status outcome(const struct remote *remote, const struct remote_call *call,
                           struct error *err)
{
    if (call->is_out_of_memory) {
        return FAIL_NO_MEMORY(err);
    }
    bool is_over = call->outstanding == 0 || call->is_hopeless;
    bool must_repeat = call->is_deferred || was_turned_away(call);
    for (size_t i = 0; is_over && i < call->asked; i++) {
        const struct exchange *exchange = call->exchanges[i];
        uint64_t status = exchange != NULL && exchange->returned ? exchange->reply.status : 0;
        if (status != STATUS_OK && status != STATUS_MOVED &&
            (call->is_hopeless ? ends_the_call(status) : !must_repeat)) {
            return FAIL(err, status, "server %s: %s", name_of(exchange), exchange->reply.error);
        }
    }
    if (call->outstanding == 0 && !call->is_hopeless && !must_repeat) {
        return STATUS_OK;
    }
    if (remote->failure != STATUS_OK) {
        *err = remote->cause;
        return remote->failure;
    }
    if (must_repeat && call->request.routing != 0 &&
        call->request.routing != remote->routing.number) {
        return FAIL(err, STATUS_MOVED, "the job's servers have changed");
    }
    if (call->interruptible && remote->interrupted) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    return STATUS_AGAIN;
}

/* Needs the lock. Not an error yet, but the caller may make it one. */
static void name_laggard(const struct remote *remote, const struct remote_call *call,
                         struct error *err)
{
    error_set(err, "server %s", remote->routing.servers[0]->channel.name);
    for (size_t i = call->asked; i-- > 0;) {
        const struct exchange *exchange = call->exchanges[i];
        if (exchange != NULL && (!exchange->returned || exchange->reply.status == STATUS_MOVED)) {
            error_set(err, "server %s", name_of(exchange));
        }
    }
}

/* From here on the link keeps up with the job's placement. */
static enum status begin_following(struct remote *remote, const struct remote_call *call,
                                   struct error *err)
{
    uv_mutex_lock(&remote->lock);
    message_encode(&call->request, &remote->join);
    bool has_memory = !remote->join.failed;
    remote->pending.follows = has_memory;
    remote->is_settled = !has_memory;
    uv_mutex_unlock(&remote->lock);
    uv_async_send(&remote->bell);
    return has_memory ? STATUS_OK : FAIL_NO_MEMORY(err);
}

static enum status collect(struct remote *remote, struct remote_call *call, struct error *err)
{
    bool is_prefetch = call->request.type == MESSAGE_PREFETCH;
    call->base.reply_count = 0;
    for (size_t i = 0; i < call->asked; i++) {
        const struct exchange *exchange = call->exchanges[i];
        if (exchange == NULL || exchange->reply.status == STATUS_MOVED) {
            continue;
        }
        if (!is_prefetch) {
            call->replies[call->base.reply_count++] = &exchange->reply;
        } else if (!route_accept(&call->route, &call->request, i, exchange->reply.payload)) {
            return FAIL(err, STATUS_PROTOCOL, "server %s: it sent the wrong number of rows",
                        name_of(exchange));
        }
    }
    if (is_prefetch) {
        route_unpack(&call->route, &call->request);
    }
    call->is_open = false;
    return joins_with_placement(call) ? begin_following(remote, call, err) : STATUS_OK;
}

/* Needs the lock. How long until the call is to start again. */
static uint64_t repeat_in_ms(const struct remote *remote, const struct remote_call *call,
                             uint64_t now_ms)
{
    if (!remote->is_settled || !(call->is_deferred || was_turned_away(call))) {
        return WAIT_SLICE_MS;
    }
    if (call->is_deferred || call->routing.number != remote->routing.number) {
        return 0;
    }
    return MOVED_RETRY_MS - MIN_OF(now_ms - call->started_ms, MOVED_RETRY_MS);
}

/* Every request may arrive twice, so one that a server has turned away is made again to all. */
enum status remote_call_wait(struct call *base, uint64_t timeout_ms, struct error *err)
{
    struct remote_call *call = (struct remote_call *)base;
    struct remote *remote = (struct remote *)base->link;
    if (!call->is_open) {
        return STATUS_OK;
    }
    uint64_t start_ms = clock_ms();
    enum status status;
    uv_mutex_lock(&remote->lock);
    while ((status = outcome(remote, call, err)) == STATUS_AGAIN) {
        uint64_t now_ms = clock_ms();
        uint64_t pause_ms = repeat_in_ms(remote, call, now_ms);
        if (pause_ms == 0) {
            uv_mutex_unlock(&remote->lock);
            submit(remote, call);
            uv_mutex_lock(&remote->lock);
        } else if (now_ms - start_ms >= timeout_ms) {
            name_laggard(remote, call, err);
            break;
        } else {
            uv_cond_timedwait(&call->wake, &remote->lock,
                              MIN_OF(timeout_ms - (now_ms - start_ms), pause_ms) * 1000000);
        }
    }
    uv_mutex_unlock(&remote->lock);
    return status == STATUS_OK ? collect(remote, call, err) : status;
}
