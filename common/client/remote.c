/* Callers encode and decode on their own threads. The I/O thread only moves finished packets, and
 * the two meet at one lock. */
#include "common/client/remote.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/client/channel.h"
#include "common/client/route.h"

#include <stdlib.h>

enum {
    TICK_MS = 10,
    WAIT_SLICE_MS = 60000,
    KEPT_BUFFER_BYTES_MAX = 64 << 20
};

struct remote_call {
    struct call base;
    bool interruptible;
    struct message request;
    struct route route;
    bool is_open;                /* Started, and not yet seen to succeed. */
    struct exchange **exchanges; /* [servers]; NULL for one that was not asked. */
    struct buffer **bodies;      /* [servers] */
    const struct message **replies;

    /* Under the link's lock. */
    uv_cond_t wake;
    size_t outstanding;
    bool is_hopeless; /* A reply has come that makes the others pointless. */
    bool is_out_of_memory;
    LIST_ENTRY(remote_call) all;
};

struct remote {
    struct link base;
    struct tls_context *own_tls; /* Unless base.tls is borrowed. */
    struct channel *channels;
    size_t channels_ready;
    struct thread thread;
    uv_loop_t loop;
    bool has_loop;
    uv_async_t bell;
    uv_timer_t timer;

    uv_mutex_t lock;
    uint64_t last_id;
    struct exchange_queue submitted, spare;
    LIST_HEAD(, remote_call) calls;
    bool interrupted, stopping;
    enum status failure;
    struct error cause;
};

/* The I/O thread */

static void recycle(struct remote *remote, struct exchange *exchange)
{
    if (packet_capacity(&exchange->packet) + exchange->reply_body.capacity >
        KEPT_BUFFER_BYTES_MAX) {
        packet_fini(&exchange->packet);
        buffer_fini(&exchange->reply_body);
    }
    TAILQ_INSERT_HEAD(&remote->spare, exchange, queue);
}

/* After most failures a call waits for all servers, so that its retry cannot overtake it. */
static bool ends_the_call(uint64_t status)
{
    return status == STATUS_STALE || status == STATUS_END || status == STATUS_UNAVAILABLE ||
           status == STATUS_DIVERGED || status == STATUS_PEER_DIVERGED || status == STATUS_INVALID;
}

static void on_answered(void *owner, struct exchange *exchange)
{
    struct remote *remote = owner;
    uv_mutex_lock(&remote->lock);
    struct remote_call *call = exchange->call;
    exchange->returned = true;
    if (call == NULL) {
        recycle(remote, exchange);
    } else {
        call->is_hopeless |= ends_the_call(exchange->reply.status);
        if (--call->outstanding == 0 || call->is_hopeless) {
            uv_cond_signal(&call->wake);
        }
    }
    uv_mutex_unlock(&remote->lock);
}

static void wake_all(struct remote *remote)
{
    for (struct remote_call *call = LIST_FIRST(&remote->calls); call; call = LIST_NEXT(call, all)) {
        uv_cond_signal(&call->wake);
    }
}

static void on_failed(void *owner, enum status status, const char *cause)
{
    struct remote *remote = owner;
    uv_mutex_lock(&remote->lock);
    if (remote->failure == STATUS_OK) {
        remote->failure = status;
        TEXT_COPY(remote->cause.message, cause);
        wake_all(remote);
    }
    uv_mutex_unlock(&remote->lock);
}

static void on_tick(uv_timer_t *timer)
{
    struct remote *remote = timer->data;
    for (size_t i = 0; i < remote->base.servers; i++) {
        channel_tick(&remote->channels[i]);
    }
}

static void on_bell(uv_async_t *bell)
{
    struct remote *remote = bell->data;
    struct exchange_queue submitted = TAILQ_HEAD_INITIALIZER(submitted);
    uv_mutex_lock(&remote->lock);
    TAILQ_CONCAT(&submitted, &remote->submitted, queue);
    bool stopping = remote->stopping;
    uv_mutex_unlock(&remote->lock);

    struct exchange *exchange;
    while ((exchange = TAILQ_FIRST(&submitted)) != NULL) {
        TAILQ_REMOVE(&submitted, exchange, queue);
        channel_submit(&remote->channels[exchange->server], exchange);
    }
    if (stopping) {
        for (size_t i = 0; i < remote->base.servers; i++) {
            channel_stop(&remote->channels[i]);
        }
        uv_close((uv_handle_t *)&remote->timer, NULL);
        uv_close((uv_handle_t *)&remote->bell, NULL);
    }
}

static void *run_loop(void *argument)
{
    struct remote *remote = argument;
    uv_run(&remote->loop, UV_RUN_DEFAULT);
    return NULL;
}

/* The callers' threads */

/* Needs the lock. An exchange that is still out is recycled when it comes back. */
static void release_exchanges(struct remote *remote, struct remote_call *call)
{
    for (size_t i = 0; i < remote->base.servers; i++) {
        struct exchange *exchange = call->exchanges[i];
        call->exchanges[i] = NULL;
        if (exchange != NULL && exchange->returned) {
            recycle(remote, exchange);
        } else if (exchange != NULL) {
            exchange->call = NULL;
        }
    }
    call->outstanding = 0;
    call->is_hopeless = false;
    call->base.reply_count = 0;
}

static void remote_call_destroy(struct call *base)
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

static struct call *remote_call_create(struct link *link, bool interruptible)
{
    struct remote *remote = (struct remote *)link;
    struct remote_call *call = calloc(1, sizeof *call + 3 * link->servers * sizeof(void *));
    if (call == NULL || uv_cond_init(&call->wake) != 0) {
        free(call);
        return NULL;
    }
    call->exchanges = (struct exchange **)(call + 1);
    call->bodies = (struct buffer **)(call->exchanges + link->servers);
    call->replies = (const struct message **)(call->bodies + link->servers);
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
        return server == call->request.catalog.read_rows.server;
    }
    bool waits = call->request.type == MESSAGE_STATE && call->request.watch.wait_ms > 0;
    return server == 0 || !(waits || message_has(call->request.type, FIRST_SERVER));
}

/* Needs the lock. */
static bool take_exchanges(struct remote *remote, struct remote_call *call)
{
    call->request.id = ++remote->last_id;
    for (size_t i = 0; i < remote->base.servers; i++) {
        call->bodies[i] = NULL;
        if (!is_asked(call, i)) {
            continue;
        }
        struct exchange *exchange = TAILQ_FIRST(&remote->spare);
        if (exchange != NULL) {
            TAILQ_REMOVE(&remote->spare, exchange, queue);
        } else if ((exchange = calloc(1, sizeof *exchange)) == NULL) {
            return false;
        }
        exchange->id = call->request.id;
        exchange->type = call->request.type;
        exchange->server = i;
        exchange->call = call;
        exchange->returned = true; /* Until it is submitted. */
        call->exchanges[i] = exchange;
        call->bodies[i] = &exchange->packet.body;
    }
    return true;
}

static bool encode(struct remote *remote, struct remote_call *call, bool has_rows)
{
    struct message *request = &call->request;
    for (size_t i = 0; i < remote->base.servers; i++) {
        if (call->exchanges[i] != NULL) {
            message_set_shard(request, i, remote->base.servers);
            packet_begin(&call->exchanges[i]->packet, request);
            if (call->bodies[i]->failed) {
                return false;
            }
        }
    }
    return !has_rows || route_pack(&call->route, request, call->bodies);
}

static void remote_call_start(struct call *base, const struct message *request,
                              const struct rows *rows)
{
    struct remote_call *call = (struct remote_call *)base;
    struct link *link = base->link;
    struct remote *remote = (struct remote *)link;
    call->request = *request;
    call->request.generation = request->generation != 0 ? request->generation : link->generation;
    call->is_open = true;
    bool ok = rows == NULL || route_plan(&call->route, link->schema, link->servers, rows);

    uv_mutex_lock(&remote->lock);
    release_exchanges(remote, call);
    ok = ok && take_exchanges(remote, call);
    uv_mutex_unlock(&remote->lock);

    ok = ok && encode(remote, call, rows != NULL);

    uv_mutex_lock(&remote->lock);
    call->is_out_of_memory = !ok;
    if (!ok || remote->failure != STATUS_OK) {
        release_exchanges(remote, call);
        call->is_hopeless = true;
    }
    for (size_t i = 0; i < link->servers; i++) {
        if (call->exchanges[i] != NULL) {
            call->exchanges[i]->returned = false;
            TAILQ_INSERT_TAIL(&remote->submitted, call->exchanges[i], queue);
            call->outstanding++;
        }
    }
    uv_mutex_unlock(&remote->lock);
    uv_async_send(&remote->bell);
}

/* Needs the lock. STATUS_AGAIN while there is reason to wait. */
static enum status outcome(const struct remote *remote, const struct remote_call *call,
                           struct error *err)
{
    if (call->is_out_of_memory) {
        return FAIL_NO_MEMORY(err);
    }
    bool is_over = call->outstanding == 0 || call->is_hopeless;
    for (size_t i = 0; is_over && i < remote->base.servers; i++) {
        const struct exchange *exchange = call->exchanges[i];
        if (exchange != NULL && exchange->returned && exchange->reply.status != STATUS_OK &&
            ends_the_call(exchange->reply.status) == call->is_hopeless) {
            return FAIL(err, exchange->reply.status, "server %s: %s", remote->channels[i].name,
                        exchange->reply.error);
        }
    }
    if (call->outstanding == 0 && !call->is_hopeless) {
        return STATUS_OK;
    }
    if (remote->failure != STATUS_OK) {
        *err = remote->cause;
        return remote->failure;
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
    for (size_t i = remote->base.servers; i-- > 0;) {
        if (call->exchanges[i] != NULL && !call->exchanges[i]->returned) {
            error_set(err, "server %s", remote->channels[i].name);
        }
    }
}

static enum status collect(struct remote *remote, struct remote_call *call, struct error *err)
{
    bool is_prefetch = call->request.type == MESSAGE_PREFETCH;
    call->base.reply_count = 0;
    for (size_t i = 0; i < remote->base.servers; i++) {
        const struct exchange *exchange = call->exchanges[i];
        if (exchange != NULL && !is_prefetch) {
            call->replies[call->base.reply_count++] = &exchange->reply;
        } else if (exchange != NULL &&
                   !route_accept(&call->route, &call->request, i, exchange->reply.payload)) {
            return FAIL(err, STATUS_PROTOCOL, "server %s: it sent the wrong number of rows",
                        remote->channels[i].name);
        }
    }
    if (is_prefetch) {
        route_unpack(&call->route, &call->request);
    }
    call->is_open = false;
    return STATUS_OK;
}

static enum status remote_call_wait(struct call *base, uint64_t timeout_ms, struct error *err)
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
        uint64_t waited_ms = clock_ms() - start_ms;
        if (waited_ms >= timeout_ms) {
            name_laggard(remote, call, err);
            break;
        }
        uv_cond_timedwait(&call->wake, &remote->lock,
                          MIN_OF(timeout_ms - waited_ms, WAIT_SLICE_MS) * 1000000);
    }
    uv_mutex_unlock(&remote->lock);
    return status == STATUS_OK ? collect(remote, call, err) : status;
}

static void remote_interrupt(struct link *link, bool interrupted)
{
    struct remote *remote = (struct remote *)link;
    uv_mutex_lock(&remote->lock);
    remote->interrupted = interrupted;
    wake_all(remote);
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
    for (size_t i = 0; i < remote->channels_ready; i++) {
        channel_fini(&remote->channels[i], &remote->spare);
    }
    struct exchange *next = TAILQ_FIRST(&remote->spare);
    for (struct exchange *exchange; (exchange = next) != NULL; free(exchange)) {
        next = TAILQ_NEXT(exchange, queue);
        packet_fini(&exchange->packet);
        buffer_fini(&exchange->reply_body);
    }
    uv_mutex_destroy(&remote->lock);
    tls_context_destroy(remote->own_tls);
    free(remote->channels);
    free(remote);
}

static enum status start(struct remote *remote, const char *const *servers, uint64_t deadline_ms,
                         struct error *err)
{
    static const struct channel_events events = {on_answered, on_failed};
    remote->channels = calloc(remote->base.servers, sizeof *remote->channels);
    if (remote->channels == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < remote->base.servers; i++, remote->channels_ready++) {
        TRY(channel_init(&remote->channels[i], servers[i], &remote->loop, deadline_ms, &events,
                         remote, err));
        remote->channels[i].tls = remote->base.tls;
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

static const char *remote_address(const struct link *link, size_t server)
{
    return ((const struct remote *)link)->channels[server].name;
}

enum status remote_create_with(const char *const *servers, size_t count,
                               const struct tls_context *tls, uint64_t deadline_ms,
                               struct link **out, struct error *err)
{
    static const struct link_ops ops = {remote_call_create, remote_call_destroy, remote_call_start,
                                        remote_call_wait,   remote_interrupt,    remote_destroy,
                                        remote_address};
    if (count == 0 || count > SERVERS_MAX) {
        return FAIL(err, STATUS_INVALID, "a job has from 1 to %d servers", SERVERS_MAX);
    }
    struct remote *remote = calloc(1, sizeof *remote);
    if (remote == NULL || uv_mutex_init(&remote->lock) != 0) {
        free(remote);
        return FAIL_NO_MEMORY(err);
    }
    remote->base.ops = &ops;
    remote->base.servers = count;
    TAILQ_INIT(&remote->submitted);
    TAILQ_INIT(&remote->spare);
    remote->base.tls = tls;
    enum status status = start(remote, servers, deadline_ms, err);
    if (status != STATUS_OK) {
        remote_destroy(&remote->base);
        return status;
    }
    *out = &remote->base;
    return STATUS_OK;
}

enum status remote_create(const char *const *servers, size_t count, const char *secret_file,
                          uint64_t deadline_ms, struct link **out, struct error *err)
{
    struct tls_context *tls;
    TRY(tls_context_create(secret_file, TLS_CLIENT, &tls, err));
    enum status status = remote_create_with(servers, count, tls, deadline_ms, out, err);
    if (status == STATUS_OK) {
        ((struct remote *)*out)->own_tls = tls;
    } else {
        tls_context_destroy(tls);
    }
    return status;
}
