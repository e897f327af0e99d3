#include "common/client/channel.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

#include <stdio.h>
#include <string.h>

enum {
    RETRY_MS_MIN = 10,
    RETRY_MS_MAX = 500,
    FIRST_NOTICE_MS = 500,
    NOTICE_INTERVAL_MS = 10000,
    /* A server keeps the sends that it must hold back, so only this many are out at once. */
    WINDOW_COUNT_MAX = 1024,
    /* One handshake can fail from damage on the way, with the right secret. */
    REFUSALS_MAX = 3,
    MESSAGE_BYTES_BEFORE_JOIN = 16 << 20,
};

#define REPLY_BYTES_MAX ((size_t)1 << 40)
#define REJOIN_ID UINT64_MAX

enum status channel_init(struct channel *channel, const char *name, uv_loop_t *loop,
                         uint64_t deadline_ms, const struct channel_events *events, void *owner,
                         struct error *err)
{
    *channel = (struct channel){.loop = loop,
                                .deadline_ms = deadline_ms,
                                .events = events,
                                .owner = owner,
                                .heard_ms = clock_ms(),
                                .ticked_ms = clock_ms(),
                                .trouble = "it does not answer",
                                .message_bytes_max = MESSAGE_BYTES_BEFORE_JOIN};
    TEXT_COPY(channel->name, name);
    TAILQ_INIT(&channel->sent);
    TAILQ_INIT(&channel->waiting);
    return endpoint_parse(name, &channel->endpoint, err);
}

void channel_fini(struct channel *channel, struct exchange_queue *orphans)
{
    TAILQ_CONCAT(orphans, &channel->sent, queue);
    TAILQ_CONCAT(orphans, &channel->waiting, queue);
    buffer_fini(&channel->join);
    packet_fini(&channel->rejoin);
}

static bool has_connection(const struct channel *channel)
{
    return channel->state >= CHANNEL_CONNECTING && channel->state < CHANNEL_CLOSING;
}

/* Ends this attempt. The next comes soon after a short outage, and later after a long one. */
static void retreat(struct channel *channel, const char *trouble)
{
    uint64_t now_ms = clock_ms();
    uint64_t pause_ms = (now_ms - channel->heard_ms) / 4;
    pause_ms = MIN_OF(pause_ms, MIN_OF(channel->deadline_ms / 8, RETRY_MS_MAX));
    channel->retry_ms = now_ms + MAX_OF(pause_ms, RETRY_MS_MIN);
    TEXT_COPY(channel->trouble, trouble);
    if (has_connection(channel)) {
        channel->state = CHANNEL_CLOSING;
        connection_close(&channel->connection);
    } else if (channel->state == CHANNEL_RESOLVING) {
        channel->state = CHANNEL_RESTING;
    }
}

void channel_stop(struct channel *channel)
{
    channel->stopped = true;
    if (channel->state == CHANNEL_RESOLVING) {
        uv_cancel((uv_req_t *)&channel->lookup);
    } else {
        retreat(channel, "it was given up on");
    }
}

void channel_reset(struct channel *channel)
{
    struct exchange_queue given_up = TAILQ_HEAD_INITIALIZER(given_up);
    TAILQ_CONCAT(&given_up, &channel->sent, queue);
    TAILQ_CONCAT(&given_up, &channel->waiting, queue);
    channel->window_count = channel->window_bytes = 0;
    if (has_connection(channel)) {
        channel->state = CHANNEL_CLOSING;
        connection_close(&channel->connection);
    }
    for (struct exchange *exchange; (exchange = TAILQ_FIRST(&given_up)) != NULL;) {
        TAILQ_REMOVE(&given_up, exchange, queue);
        exchange->reply = (struct message){.status = STATUS_MOVED};
        TEXT_COPY(exchange->reply.error, channel->trouble);
        exchange->answered = true;
        if (!exchange->packet.writing) {
            channel->events->answered(channel->owner, exchange);
        }
    }
}

static void give_up(struct channel *channel, enum status status, const char *cause)
{
    struct error err;
    error_set(&err, "server %s: %s", channel->name, cause);
    channel_stop(channel);
    TEXT_COPY(channel->trouble, cause);
    channel->events->failed(channel->owner, status, err.message);
}

/* A JOIN names the connection that it travels on, so it is made anew for each. */
static void write_join(struct channel *channel, struct packet *packet, uint64_t id)
{
    struct message message;
    struct error err;
    struct bytes header = buffer_bytes(&channel->join);
    if (message_decode(&header, &message, &err) != STATUS_OK) {
        give_up(channel, STATUS_NO_MEMORY, "out of memory");
        return;
    }
    message.id = id;
    message.join.attempt = channel->attempts;
    message.join.rejoin = channel->joined;
    message.join.fresh = channel->joined ? 0 : message.join.fresh;
    packet_begin(packet, &message);
    connection_send(&channel->connection, packet);
}

static void transmit(struct channel *channel, struct exchange *exchange)
{
    if (channel->state == CHANNEL_READY && exchange->type == MESSAGE_JOIN) {
        write_join(channel, &exchange->packet, exchange->id);
    } else if (channel->state == CHANNEL_READY) {
        connection_send(&channel->connection, &exchange->packet);
    }
}

static void open_window(struct channel *channel)
{
    struct exchange *next;
    while ((next = TAILQ_FIRST(&channel->waiting)) != NULL &&
           channel->window_count < WINDOW_COUNT_MAX &&
           channel->window_bytes < channel->message_bytes_max) {
        TAILQ_REMOVE(&channel->waiting, next, queue);
        TAILQ_INSERT_TAIL(&channel->sent, next, queue);
        channel->window_count++;
        channel->window_bytes += next->packet.body.size;
        transmit(channel, next);
    }
}

void channel_submit(struct channel *channel, struct exchange *exchange)
{
    const struct buffer *body = &exchange->packet.body;
    /* A server that the channel has yet to join has not named its limit. */
    exchange->answered =
        body->size > channel->message_bytes_max && (channel->joined || !channel->joins_itself);
    if (exchange->answered) {
        exchange->reply = (struct message){.status = STATUS_INVALID};
        snprintf(exchange->reply.error, sizeof exchange->reply.error,
                 "a request of %s is over its limit of %s; use smaller batches, or raise "
                 "max_message in pserver.yaml",
                 text_size(body->size).text, text_size(channel->message_bytes_max).text);
        channel->events->answered(channel->owner, exchange);
    } else if (message_has(exchange->type, ORDERED)) {
        TAILQ_INSERT_TAIL(&channel->waiting, exchange, queue);
        open_window(channel);
    } else {
        if (exchange->type == MESSAGE_JOIN) {
            buffer_clear(&channel->join);
            buffer_append(&channel->join, body->data, exchange->packet.header_bytes);
        }
        TAILQ_INSERT_TAIL(&channel->sent, exchange, queue);
        transmit(channel, exchange);
    }
}

static void become_ready(struct channel *channel)
{
    channel->state = CHANNEL_READY;
    for (struct exchange *exchange = TAILQ_FIRST(&channel->sent); exchange != NULL;
         exchange = TAILQ_NEXT(exchange, queue)) {
        transmit(channel, exchange);
    }
}

static void note_joined(struct channel *channel, const struct message *reply)
{
    channel->joined = true;
    channel->message_bytes_max = MAX_OF(reply->join_reply.message_bytes_max, 1);
}

static void answer(struct channel *channel, struct exchange *exchange, const struct message *reply)
{
    struct buffer spare = exchange->reply_body;
    exchange->reply_body = channel->connection.reader.body;
    channel->connection.reader.body = spare;
    exchange->reply = *reply;
    exchange->answered = true;
    TAILQ_REMOVE(&channel->sent, exchange, queue);
    if (message_has(exchange->type, ORDERED)) {
        channel->window_count--;
        channel->window_bytes -= exchange->packet.body.size;
    }
    if (exchange->type == MESSAGE_JOIN && reply->status == STATUS_OK) {
        note_joined(channel, reply);
    }
    /* A reply can overtake the news that its request was written; then on_written hands it over. */
    if (!exchange->packet.writing) {
        channel->events->answered(channel->owner, exchange);
    }
    open_window(channel);
}

static void note_life(struct channel *channel)
{
    if (channel->logged_ms > channel->heard_ms) {
        log_info("server %s answers", channel->name);
    }
    channel->was_heard = channel->has_answered = true;
    channel->is_refused = false;
    channel->refused_connects = 0;
    channel->heard_ms = clock_ms();
    TEXT_COPY(channel->trouble, "it does not answer");
}

static void on_message(struct connection *connection, const struct message *message)
{
    struct channel *channel = connection->owner;
    note_life(channel);
    if (message->type != MESSAGE_REPLY) {
        return;
    }
    if (message->status != STATUS_OK && (message->id == 0 || message->id == REJOIN_ID)) {
        give_up(channel, (enum status)message->status, message->error);
        return;
    }
    if (channel->state == CHANNEL_REJOINING) {
        if (message->id == REJOIN_ID) {
            note_joined(channel, message);
            become_ready(channel);
        }
        return;
    }
    struct exchange *exchange = TAILQ_FIRST(&channel->sent);
    while (exchange != NULL && exchange->id != message->id) {
        exchange = TAILQ_NEXT(exchange, queue);
    }
    /* A body of another type would be read as the one that is expected. */
    if (exchange == NULL || (message->status == STATUS_OK && message->answers != exchange->type)) {
        give_up(channel, STATUS_PROTOCOL, "it answered a request that was not made");
    } else {
        answer(channel, exchange, message);
    }
}

static void on_written(struct connection *connection, struct packet *packet)
{
    struct channel *channel = connection->owner;
    if (packet != &channel->rejoin && ((struct exchange *)packet)->answered) {
        channel->events->answered(channel->owner, (struct exchange *)packet);
    }
}

static void on_broken(struct connection *connection, enum status status, const char *cause)
{
    struct channel *channel = connection->owner;
    bool is_refusal = status == STATUS_INVALID;
    channel->refusals += is_refusal;
    if (is_refusal ? channel->refusals < REFUSALS_MAX
                   : status == STATUS_IO || status == STATUS_CORRUPT) {
        retreat(channel, cause);
    } else {
        /* If the secret changed during the job, a restart reads the new one. */
        give_up(channel, is_refusal && channel->joined ? STATUS_UNAVAILABLE : status, cause);
    }
}

static void on_closed(struct connection *connection)
{
    ((struct channel *)connection->owner)->state = CHANNEL_RESTING;
}

/* With no listener on a local port, the kernel may pick that very port for this end. */
static bool is_self_connection(const uv_tcp_t *tcp)
{
    struct sockaddr_storage ends[2] = {{0}};
    int sizes[2] = {sizeof ends[0], sizeof ends[1]};
    uv_tcp_getsockname(tcp, (struct sockaddr *)&ends[0], &sizes[0]);
    uv_tcp_getpeername(tcp, (struct sockaddr *)&ends[1], &sizes[1]);
    return strcmp(address_format((struct sockaddr *)&ends[0]).text,
                  address_format((struct sockaddr *)&ends[1]).text) == 0;
}

static void on_connect(uv_connect_t *request, int result)
{
    struct channel *channel = request->data;
    if (channel->state != CHANNEL_CONNECTING) {
        return;
    }
    if (result < 0 || is_self_connection(&channel->connection.tcp)) {
        channel->refused_connects += result == UV_ECONNREFUSED;
        channel->is_refused = channel->refused_connects >= channel->address_count;
        retreat(channel, uv_strerror(result < 0 ? result : UV_ECONNREFUSED));
        return;
    }
    TEXT_COPY(channel->trouble, "it does not answer");
    connection_start(&channel->connection, channel->tls);
}

static void on_opened(struct connection *connection)
{
    struct channel *channel = connection->owner;
    channel->state = CHANNEL_REJOINING;
    channel->refusals = 0;
    connection_keep_alive(connection, channel->deadline_ms);
    if (channel->state == CHANNEL_REJOINING && channel_joins(channel)) {
        write_join(channel, &channel->rejoin, REJOIN_ID);
    } else if (channel->state == CHANNEL_REJOINING) {
        become_ready(channel);
    }
}

static void connect_to(struct channel *channel, const struct addrinfo *addresses)
{
    static const struct connection_events events = {on_opened, on_message, on_written, on_broken,
                                                    on_closed};
    /* Each attempt takes the name's next address. */
    size_t count = 1;
    for (const struct addrinfo *other = addresses->ai_next; other != NULL; other = other->ai_next) {
        count++;
    }
    for (size_t skip = channel->attempts++ % count; skip > 0 && addresses->ai_next; skip--) {
        addresses = addresses->ai_next;
    }
    channel->address_count = count;
    connection_init(&channel->connection, channel->loop, &events, channel, REPLY_BYTES_MAX);
    channel->state = CHANNEL_CONNECTING;
    channel->was_heard = false;
    channel->attempt_ms = channel->connection.heard_ms;
    channel->connect.data = channel;
    int result =
        uv_tcp_connect(&channel->connect, &channel->connection.tcp, addresses->ai_addr, on_connect);
    if (result != 0) {
        retreat(channel, uv_strerror(result));
    }
}

static void on_resolved(uv_getaddrinfo_t *lookup, int result, struct addrinfo *addresses)
{
    struct channel *channel = lookup->data;
    if (result != 0 || channel->stopped) {
        retreat(channel, "its name does not resolve");
    } else {
        connect_to(channel, addresses);
    }
    uv_freeaddrinfo(addresses);
}

/* The name is resolved for every attempt: a restarted server may have moved. */
static void begin_attempt(struct channel *channel)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    channel->state = CHANNEL_RESOLVING;
    channel->lookup.data = channel;
    if (uv_getaddrinfo(channel->loop, &channel->lookup, on_resolved, channel->endpoint.host,
                       channel->endpoint.port, &hints) != 0) {
        retreat(channel, "its name does not resolve");
    }
}

static void watch_silence(struct channel *channel, uint64_t now_ms)
{
    uint64_t silent_ms = now_ms - MAX_OF(channel->heard_ms, channel->needed_ms);
    bool is_due =
        channel->logged_ms > channel->heard_ms
            ? now_ms - channel->logged_ms >= NOTICE_INTERVAL_MS
            : silent_ms >= (channel->was_heard && has_connection(channel) ? NOTICE_INTERVAL_MS
                                                                          : FIRST_NOTICE_MS);
    if (silent_ms > channel->deadline_ms) {
        struct error err;
        error_set(&err, "silent for %s: %s", text_duration(channel->deadline_ms).text,
                  channel->trouble);
        give_up(channel, STATUS_UNAVAILABLE, err.message);
    } else if (is_due) {
        channel->logged_ms = now_ms;
        log_info("waiting for server %s: %s", channel->name, channel->trouble);
    }
}

void channel_tick(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    if (has_connection(channel) && connection->heard_ms > channel->attempt_ms &&
        connection->heard_ms > channel->heard_ms) {
        note_life(channel); /* Part of a long reply. */
    }
    uint64_t now_ms = clock_ms();
    /* If this process was frozen, as by Ctrl-Z, the silence was its own. */
    if (now_ms - channel->ticked_ms > channel->deadline_ms / 2) {
        channel->heard_ms = now_ms;
    }
    channel->ticked_ms = now_ms;
    if (!channel->stopped && !channel->is_optional) {
        watch_silence(channel, now_ms);
    }
    if (channel->stopped) {
        return;
    }
    if (channel->state == CHANNEL_RESTING && now_ms >= channel->retry_ms) {
        begin_attempt(channel);
    } else if (has_connection(channel) &&
               now_ms - connection->heard_ms > channel->deadline_ms / 2) {
        /* The connection may be dead while the server is not. */
        retreat(channel, "it does not answer");
    } else if (channel->state == CHANNEL_REJOINING || channel->state == CHANNEL_READY) {
        connection_keep_alive(connection, channel->deadline_ms);
    }
}
