#include "test/simulation/network.h"

#include "common/base/clock.h"
#include "common/base/task_pool.h"
#include "common/base/text.h"
#include "common/client/channel.h"
#include "common/client/peer_link.h"
#include "common/shard/job_report.h"
#include "server/handlers.h"

#include <stdlib.h>

enum {
    TICK_US = 20000,
    DELAY_US_MAX = 3000,
    /* One message in so many takes that many times as long. */
    LATE_FACTOR = 25
};

enum stage {
    STAGE_SENT,
    STAGE_PARKED,
    STAGE_ON_DISK,
    STAGE_ANSWERED
};

struct transit {
    struct serving serving;
    struct buffer body;
    struct exchange *exchange; /* NULL for the JOIN that takes a rank back. */
    struct pipe *pipe;
    enum stage stage;
    uint64_t due_us;
    struct thread thread;
    TAILQ_ENTRY(transit) queue;
};

/* A connection. The server serves what has been sent on it even after the client has gone. */
struct pipe {
    struct server *server;
    struct channel *channel; /* NULL once either end has closed it. */
    struct process *process;
    struct membership membership;
    uint64_t last_due_us;
    _Atomic bool is_closed;
    TAILQ_HEAD(, transit) transits;
    LIST_ENTRY(pipe) list;
};

static struct server {
    bool is_up, is_stopping, is_killed;
    const struct process *stalled_for; /* NULL for all. */
    uint64_t stalled_until_ms;
    struct service service;
    LIST_HEAD(, pipe) pipes;
} servers[SIMULATED_SERVERS_MAX];

static void (*watcher)(void *context, const struct message *request);
static void *watcher_context;

static bool is_stalled(const struct server *server, const struct process *process)
{
    return clock_ms() < server->stalled_until_ms &&
           (server->stalled_for == NULL || server->stalled_for == process);
}

static uint64_t after_delay(void)
{
    uint64_t factor = scheduler_draw(LATE_FACTOR) == 0 ? LATE_FACTOR : 1;
    return scheduler_now_us() + factor * scheduler_draw(DELAY_US_MAX);
}

static void hang_up(struct pipe *pipe)
{
    if (pipe->channel != NULL) {
        pipe->channel->connection.owner = NULL;
        pipe->channel->state = CHANNEL_RESTING;
        pipe->channel = NULL;
    }
    scheduler_signal(pipe->server);
}

/* The client's end. A channel keeps its pipe as its connection's owner. */

static struct message decode(const struct buffer *body, size_t header_bytes)
{
    struct message message;
    struct error err;
    ASSERT(message_decode(&(struct bytes){body->data, header_bytes}, &message, &err) == STATUS_OK);
    size_t start = (header_bytes + PAYLOAD_ALIGNMENT - 1) / PAYLOAD_ALIGNMENT * PAYLOAD_ALIGNMENT;
    message.payload = (struct bytes){body->data + start, body->size - MIN_OF(start, body->size)};
    return message;
}

static void transmit(struct channel *channel, struct exchange *exchange)
{
    struct pipe *pipe = channel->connection.owner;
    struct transit *transit = calloc(1, sizeof *transit);
    ASSERT(transit != NULL);
    const struct buffer *body = exchange == NULL ? &channel->join : &exchange->packet.body;
    buffer_append(&transit->body, body->data, body->size);
    struct message *request = &transit->serving.request;
    *request =
        decode(&transit->body, exchange == NULL ? body->size : exchange->packet.header_bytes);
    if (request->type == MESSAGE_JOIN) {
        request->join.attempt = channel->attempts;
        request->join.rejoin = channel->joined;
        request->join.fresh = channel->joined ? 0 : request->join.fresh;
    }
    transit->exchange = exchange;
    transit->pipe = pipe;
    uint64_t due_us = after_delay();
    transit->due_us = pipe->last_due_us = MAX_OF(pipe->last_due_us, due_us);
    TAILQ_INSERT_TAIL(&pipe->transits, transit, queue);
    scheduler_signal(pipe->server);
}

static void become_ready(struct channel *channel)
{
    channel->state = CHANNEL_READY;
    for (struct exchange *exchange = TAILQ_FIRST(&channel->sent); exchange != NULL;
         exchange = TAILQ_NEXT(exchange, queue)) {
        transmit(channel, exchange);
    }
}

enum status channel_init(struct channel *channel, const char *name, uv_loop_t *loop,
                         uint64_t deadline_ms, const struct channel_events *events, void *owner,
                         struct error *err)
{
    *channel = (struct channel){.loop = loop,
                                .deadline_ms = deadline_ms,
                                .events = events,
                                .owner = owner,
                                .heard_ms = clock_ms(),
                                .trouble = "it does not answer"};
    TEXT_COPY(channel->name, name);
    TAILQ_INIT(&channel->sent);
    return endpoint_parse(name, &channel->endpoint, err);
}

void channel_fini(struct channel *channel, struct exchange_queue *orphans)
{
    TAILQ_CONCAT(orphans, &channel->sent, queue);
    buffer_fini(&channel->join);
}

void channel_stop(struct channel *channel)
{
    channel->stopped = true;
    if (channel->connection.owner != NULL) {
        hang_up(channel->connection.owner);
    }
}

void channel_reset(struct channel *channel)
{
    if (channel->connection.owner != NULL) {
        hang_up(channel->connection.owner);
    }
    for (struct exchange *exchange; (exchange = TAILQ_FIRST(&channel->sent)) != NULL;) {
        TAILQ_REMOVE(&channel->sent, exchange, queue);
        exchange->reply = (struct message){.status = STATUS_MOVED};
        channel->events->answered(channel->owner, exchange);
    }
}

static void give_up(struct channel *channel, enum status status, const char *cause)
{
    channel_stop(channel);
    channel->events->failed(channel->owner, status, cause);
}

void channel_submit(struct channel *channel, struct exchange *exchange)
{
    if (exchange->type == MESSAGE_JOIN) {
        buffer_clear(&channel->join);
        buffer_append(&channel->join, exchange->packet.body.data, exchange->packet.header_bytes);
    }
    TAILQ_INSERT_TAIL(&channel->sent, exchange, queue);
    if (channel->connection.owner != NULL && channel->state == CHANNEL_READY &&
        !scheduler_process()->is_killed) {
        transmit(channel, exchange);
    }
}

static void connect_to(struct channel *channel, struct server *server)
{
    struct pipe *pipe = calloc(1, sizeof *pipe);
    ASSERT(pipe != NULL);
    *pipe = (struct pipe){.server = server, .channel = channel, .process = scheduler_process()};
    TAILQ_INIT(&pipe->transits);
    LIST_INSERT_HEAD(&server->pipes, pipe, list);
    channel->connection.owner = pipe;
    channel->attempts++;
    channel->state = CHANNEL_REJOINING;
    if (channel_joins(channel)) {
        transmit(channel, NULL);
    } else {
        become_ready(channel);
    }
}

/* A killed trainer goes on running, but reaches nobody, and so comes to its end. */
void channel_tick(struct channel *channel)
{
    struct server *server = &servers[strtoul(channel->endpoint.port, NULL, 10) - 1];
    if (channel->stopped) {
        return;
    }
    if (scheduler_process()->is_killed) {
        give_up(channel, STATUS_UNAVAILABLE, "this process was killed");
    } else if (channel->connection.owner != NULL && !is_stalled(server, scheduler_process())) {
        channel->heard_ms = clock_ms();
        channel->has_answered = true;
        channel->is_refused = false;
    } else if (!channel->is_optional &&
               clock_ms() - MAX_OF(channel->heard_ms, channel->needed_ms) > channel->deadline_ms) {
        give_up(channel, STATUS_UNAVAILABLE, "a server is silent");
    } else if (channel->connection.owner == NULL && scheduler_draw(3) == 0) {
        channel->is_refused = !server->is_up;
        if (server->is_up) {
            connect_to(channel, server);
        }
    }
}

static void deliver(struct channel *channel, struct transit *transit)
{
    struct packet *packet = &transit->serving.packet;
    struct exchange *exchange = transit->exchange;
    struct message reply = decode(&packet->body, packet->header_bytes);
    if (exchange == NULL && reply.status != STATUS_OK) {
        give_up(channel, (enum status)reply.status, reply.error);
    } else if (exchange == NULL) {
        channel->joined = true;
        become_ready(channel);
    } else {
        struct buffer spare = exchange->reply_body;
        exchange->reply_body = packet->body;
        packet->body = spare;
        exchange->reply = reply;
        channel->joined |= exchange->type == MESSAGE_JOIN && reply.status == STATUS_OK;
        TAILQ_REMOVE(&channel->sent, exchange, queue);
        channel->events->answered(channel->owner, exchange);
    }
}

/* The server's end */

static void free_transit(struct pipe *pipe, struct transit *transit)
{
    thread_join(&transit->thread);
    TAILQ_REMOVE(&pipe->transits, transit, queue);
    packet_fini(&transit->serving.packet);
    buffer_fini(&transit->serving.reply.storage);
    buffer_fini(&transit->serving.widened);
    buffer_fini(&transit->body);
    free(transit);
}

/* A worker's sends keep their order, and a barrier stays behind all sends. */
static bool must_queue(const struct transit *transit)
{
    const struct message *request = &transit->serving.request;
    for (const struct transit *earlier = TAILQ_FIRST(&transit->pipe->transits);
         earlier != transit && message_has(request->type, ORDERED);
         earlier = TAILQ_NEXT(earlier, queue)) {
        const struct message *ahead = &earlier->serving.request;
        if (earlier->stage == STAGE_PARKED && ahead->type == MESSAGE_SEND &&
            (request->type != MESSAGE_SEND || request->send.worker == ahead->send.worker)) {
            return true;
        }
    }
    return false;
}

static void *try_to_serve(void *argument)
{
    struct transit *transit = argument;
    struct pipe *pipe = transit->pipe;
    if (handle_request(&pipe->server->service, &pipe->membership, &transit->serving)) {
        transit->stage = STAGE_ANSWERED;
        transit->due_us = after_delay();
        scheduler_signal(pipe->server);
    }
    return NULL;
}

static void take_in(struct transit *transit)
{
    struct error err;
    if (watcher != NULL) {
        watcher(watcher_context, &transit->serving.request);
    }
    transit->serving.arrived_ms = clock_ms();
    transit->serving.request.stop = &transit->pipe->is_closed;
    transit->stage =
        message_has(transit->serving.request.type, NEEDS_DISK) ? STAGE_ON_DISK : STAGE_PARKED;
    if (transit->stage == STAGE_ON_DISK) {
        ASSERT(thread_start(&transit->thread, "disk", try_to_serve, transit, &err) == STATUS_OK);
    }
}

static bool has_stage(const struct pipe *pipe, enum stage stage)
{
    const struct transit *transit = TAILQ_FIRST(&pipe->transits);
    while (transit != NULL && transit->stage != stage) {
        transit = TAILQ_NEXT(transit, queue);
    }
    return transit != NULL;
}

/* Returns the time at which the pipe next has something due. */
static uint64_t pump(struct pipe *pipe)
{
    uint64_t next_us = NEVER;
    if (is_stalled(pipe->server, pipe->process)) {
        return next_us;
    }
    if (pipe->channel != NULL && pipe->membership.job != NULL) {
        shard_hear(hosted_job_shard(pipe->membership.job), &pipe->membership.seat, clock_ms());
    }
    for (struct transit *transit = TAILQ_FIRST(&pipe->transits), *next; transit; transit = next) {
        next = TAILQ_NEXT(transit, queue);
        if (transit->stage == STAGE_SENT && transit->due_us <= scheduler_now_us()) {
            take_in(transit);
        }
        if (transit->stage == STAGE_PARKED && !must_queue(transit)) {
            try_to_serve(transit);
        }
        if (transit->stage == STAGE_ANSWERED && transit->due_us <= scheduler_now_us()) {
            if (pipe->channel != NULL && !pipe->process->is_killed) {
                deliver(pipe->channel, transit);
            }
            free_transit(pipe, transit);
            next_us = 0;
        } else if (transit->stage == STAGE_SENT || transit->stage == STAGE_ANSWERED) {
            next_us = MIN_OF(next_us, transit->due_us);
        }
    }
    return next_us;
}

static void close_pipe(struct pipe *pipe)
{
    hang_up(pipe);
    if (!pipe->is_closed && pipe->membership.job != NULL) {
        shard_disconnect(hosted_job_shard(pipe->membership.job), &pipe->membership.seat);
    }
    pipe->is_closed = true;
}

static void free_pipe(struct pipe *pipe)
{
    for (struct transit *transit = TAILQ_FIRST(&pipe->transits), *next; transit; transit = next) {
        next = TAILQ_NEXT(transit, queue);
        free_transit(pipe, transit);
    }
    if (pipe->membership.job != NULL) {
        jobs_release(pipe->server->service.jobs, pipe->membership.job);
    }
    LIST_REMOVE(pipe, list);
    free(pipe);
}

static uint64_t pump_all(struct server *server)
{
    uint64_t next_us = scheduler_now_us() + TICK_US;
    for (struct pipe *pipe = LIST_FIRST(&server->pipes), *next; pipe != NULL; pipe = next) {
        next = LIST_NEXT(pipe, list);
        uint64_t due_us = pipe->is_closed ? NEVER : pump(pipe);
        next_us = MIN_OF(next_us, due_us);
        if (pipe->channel == NULL && !has_stage(pipe, STAGE_SENT)) {
            close_pipe(pipe);
        }
        if (pipe->is_closed && !has_stage(pipe, STAGE_ON_DISK)) {
            free_pipe(pipe);
        }
    }
    return next_us;
}

static void ask_to_save(void *is_waiting, const char *name, struct shard *shard)
{
    (void)name;
    uint64_t unsaved_steps;
    *(bool *)is_waiting |= shard_stop(shard, &unsaved_steps) == PARTING_WAIT;
}

static bool has_stopped(struct server *server)
{
    bool is_waiting = false;
    if (server->is_stopping) {
        jobs_visit(server->service.jobs, ask_to_save, &is_waiting);
    }
    return server->is_killed || (server->is_stopping && !is_waiting);
}

static void wake(void *server)
{
    scheduler_signal(server);
}

void network_serve(size_t index, const char *root)
{
    struct server *server = &servers[index];
    struct server_settings settings = {.max_message = 64 << 20};
    TEXT_COPY(settings.resolved_root, root);
    struct task_pool appliers;
    ASSERT(task_pool_init(&appliers, 2, "apply", &(struct error){0}) == STATUS_OK);
    struct dialer dialer = peer_link_dialer(NULL);
    struct shard_host host = {.dialer = &dialer,
                              .root = settings.resolved_root,
                              .wake = wake,
                              .context = server,
                              .appliers = &appliers};
    *server = (struct server){.is_up = true, .service = {&settings, jobs_create(&host), NULL}};
    ASSERT(server->service.jobs != NULL);
    for (uint64_t tick_us = 0;;) {
        scheduler_wait(server, pump_all(server));
        if (scheduler_now_us() >= tick_us || server->is_killed) {
            struct error err;
            tick_us = scheduler_now_us() + TICK_US;
            jobs_tick(server->service.jobs, &(enum status){STATUS_OK}, &err);
            if (has_stopped(server)) {
                break;
            }
        }
    }
    server->is_up = false;
    jobs_stop(server->service.jobs);
    for (struct pipe *pipe = LIST_FIRST(&server->pipes); pipe; pipe = LIST_NEXT(pipe, list)) {
        close_pipe(pipe);
    }
    for (struct pipe *pipe = LIST_FIRST(&server->pipes), *next; pipe != NULL; pipe = next) {
        next = LIST_NEXT(pipe, list);
        free_pipe(pipe);
    }
    jobs_destroy(server->service.jobs);
    task_pool_fini(&appliers);
    *server = (struct server){0};
}

void network_inflict(size_t index, enum server_fault fault)
{
    struct server *server = &servers[index];
    server->is_stopping |= fault == SERVER_TERMINATED && server->is_up;
    server->is_killed |= fault == SERVER_KILLED && server->is_up;
    for (struct pipe *pipe = LIST_FIRST(&server->pipes); pipe && fault == SERVER_CUT_OFF;
         pipe = LIST_NEXT(pipe, list)) {
        hang_up(pipe);
    }
    scheduler_signal(server);
}

bool network_is_stopping(size_t index)
{
    return servers[index].is_stopping;
}

void network_stall(size_t index, const struct process *process, uint64_t duration_ms)
{
    servers[index].stalled_for = process;
    servers[index].stalled_until_ms = clock_ms() + duration_ms;
}

bool network_is_stalled(size_t index)
{
    return clock_ms() < servers[index].stalled_until_ms;
}

struct jobs *network_jobs(size_t index)
{
    return servers[index].is_up && !servers[index].is_killed ? servers[index].service.jobs : NULL;
}

void network_watch(void (*watch)(void *context, const struct message *request), void *context)
{
    watcher = watch;
    watcher_context = context;
}
