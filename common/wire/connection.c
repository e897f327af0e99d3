#include "common/wire/connection.h"

#include "common/base/clock.h"

#include <string.h>

enum {
    HEARTBEAT_MS_MAX = 500,
    HEARTBEATS_PER_DEADLINE = 8
};

void packet_begin(struct packet *packet, const struct message *message)
{
    ASSERT(!packet->writing);
    packet->header_bytes = body_begin(&packet->body, message);
}

void packet_fini(struct packet *packet)
{
    buffer_fini(&packet->body);
    buffer_fini(&packet->frames);
}

size_t packet_capacity(const struct packet *packet)
{
    return packet->body.capacity + packet->frames.capacity;
}

void connection_init(struct connection *connection, uv_loop_t *loop,
                     const struct connection_events *events, void *owner, size_t message_bytes_max)
{
    *connection = (struct connection){.events = events,
                                      .owner = owner,
                                      .reader.message_bytes_max = message_bytes_max,
                                      .heard_ms = clock_ms()};
    uv_tcp_init(loop, &connection->tcp);
    connection->tcp.data = connection;
}

static void on_close(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    buffer_fini(&connection->reader.body);
    packet_fini(&connection->heartbeat);
    tls_destroy(connection->tls);
    connection->events->closed(connection);
}

void connection_close(struct connection *connection)
{
    if (!connection->closing) {
        connection->closing = true;
        uv_close((uv_handle_t *)&connection->tcp, on_close);
    }
}

static void report_broken(struct connection *connection, enum status status, const char *cause)
{
    if (!connection->closing) {
        connection->events->broken(connection, status, cause);
    }
}

static void advance(struct connection *connection, size_t size)
{
    struct message message;
    struct error err;
    enum status status = frame_reader_advance(&connection->reader, size, &message, &err);
    if (status == STATUS_OK) {
        connection->events->message(connection, &message);
    } else if (status != STATUS_AGAIN) {
        report_broken(connection, status, err.message);
    }
}

static void drain_inbox(struct connection *connection)
{
    while (connection->inbox_start < connection->inbox_end && !connection->paused &&
           !connection->closing) {
        size_t size;
        void *space = frame_reader_space(&connection->reader, &size);
        size = MIN_OF(size, connection->inbox_end - connection->inbox_start);
        memcpy(space, connection->inbox + connection->inbox_start, size);
        connection->inbox_start += size;
        advance(connection, size);
    }
}

static void report_opened(struct connection *connection)
{
    if (connection->events->opened != NULL && !connection->closing) {
        connection->events->opened(connection);
    }
}

/* Each flight is small, and follows the peer's answer to the last, so the socket takes it. */
static void shake_hands(struct connection *connection)
{
    struct buffer flight = {0};
    struct error err;
    enum status status = tls_handshake(connection->tls, &flight, &err);
    uv_buf_t piece = uv_buf_init((char *)flight.data, (unsigned)flight.size);
    int sent = piece.len == 0 ? 0 : uv_try_write((uv_stream_t *)&connection->tcp, &piece, 1);
    buffer_fini(&flight);
    if (status == STATUS_PROTOCOL) {
        /* The refusal must go in plain text. Nothing more is read. */
        tls_destroy(connection->tls);
        connection->tls = NULL;
        report_broken(connection, STATUS_INVALID, err.message);
        ASSERT(connection->closing);
    } else if (status != STATUS_OK && status != STATUS_AGAIN) {
        report_broken(connection, status, err.message);
    } else if (sent != (int)piece.len) {
        report_broken(connection, STATUS_IO, uv_strerror(sent < 0 ? sent : UV_ENOBUFS));
    } else if (status == STATUS_OK) {
        report_opened(connection);
    }
}

static void drain_tls(struct connection *connection)
{
    if (!tls_is_open(connection->tls)) {
        shake_hands(connection);
    }
    while (!connection->paused && !connection->closing && tls_is_open(connection->tls)) {
        size_t size;
        struct error err;
        void *space = frame_reader_space(&connection->reader, &size);
        enum status status = tls_read(connection->tls, space, &size, &err);
        if (status != STATUS_OK) {
            if (status != STATUS_AGAIN) {
                report_broken(connection, status, err.message);
            }
            return;
        }
        connection->heard_ms = clock_ms();
        connection->stuck_ms = 0;
        advance(connection, size);
    }
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct connection *connection = handle->data;
    if (connection->tls != NULL) {
        buffer->base = tls_space(connection->tls, &buffer->len);
        return;
    }
    buffer->base = frame_reader_space(&connection->reader, &buffer->len);
    if (buffer->len < sizeof connection->inbox) {
        *buffer = uv_buf_init((char *)connection->inbox, sizeof connection->inbox);
    }
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    if (size < 0) {
        report_broken(connection, STATUS_IO,
                      size == UV_EOF ? "it closed the connection" : uv_strerror((int)size));
    } else if (size > 0 && connection->tls != NULL) {
        if (connection->stuck_ms == 0 && tls_is_open(connection->tls)) {
            connection->stuck_ms = clock_ms();
        }
        tls_received(connection->tls, (size_t)size);
        drain_tls(connection);
    } else if (size > 0 && buffer->base == (char *)connection->inbox) {
        connection->heard_ms = clock_ms();
        connection->inbox_start = 0;
        connection->inbox_end = (size_t)size;
        drain_inbox(connection);
    } else if (size > 0) {
        connection->heard_ms = clock_ms();
        advance(connection, (size_t)size);
    }
}

static void start_reading(struct connection *connection)
{
    int result = uv_read_start((uv_stream_t *)&connection->tcp, on_alloc, on_read);
    if (result != 0 && result != UV_EALREADY) {
        report_broken(connection, STATUS_IO, uv_strerror(result));
    }
}

void connection_start(struct connection *connection, const struct tls_context *context)
{
    if (context != NULL && (connection->tls = tls_create(context)) == NULL) {
        report_broken(connection, STATUS_IO, uv_strerror(UV_ENOMEM));
        return;
    }
    uv_tcp_nodelay(&connection->tcp, 1);
    start_reading(connection);
    (context != NULL ? shake_hands : report_opened)(connection);
}

void connection_pause(struct connection *connection, bool paused)
{
    if (connection->closing || connection->paused == paused) {
        return;
    }
    connection->paused = paused;
    if (paused) {
        uv_read_stop((uv_stream_t *)&connection->tcp);
        return;
    }
    (connection->tls != NULL ? drain_tls : drain_inbox)(connection);
    if (!connection->paused && !connection->closing) {
        start_reading(connection);
    }
}

static void end_write(struct connection *connection, struct packet *packet, int result)
{
    packet->writing = false;
    if (result < 0) {
        report_broken(connection, STATUS_IO, uv_strerror(result));
    }
    if (packet != &connection->heartbeat) {
        connection->events->written(connection, packet);
    }
}

static void on_write(uv_write_t *write, int result)
{
    struct connection *connection = write->handle->data;
    connection->queued_writes--;
    end_write(connection, write->data, result);
}

/* libuv reports a write only in the loop's next turn, and a turn can serve hundreds of requests.
 * So what the socket takes at once goes past its queue, and the packet is free for the next one. */
static void write_pieces(struct connection *connection, struct packet *packet, uv_buf_t *pieces,
                         size_t count)
{
    uv_stream_t *stream = (uv_stream_t *)&connection->tcp;
    int result = connection->queued_writes > 0 ? 0 : uv_try_write(stream, pieces, (unsigned)count);
    size_t taken = (size_t)MAX_OF(result, 0);
    for (; count > 0 && taken >= pieces->len; pieces++, count--) {
        taken -= pieces->len;
    }
    if (count > 0 && (result >= 0 || result == UV_EAGAIN)) {
        pieces->base += taken;
        pieces->len -= taken;
        packet->write.data = packet;
        result = uv_write(&packet->write, stream, pieces, (unsigned)count, on_write);
        if (result == 0) {
            connection->queued_writes++;
            return;
        }
    }
    end_write(connection, packet, result);
}

/* The body is sent from where it lies, with a prefix before each frame of it. */
static void start_write(struct connection *connection, struct packet *packet)
{
    const struct buffer *body = &packet->body;
    size_t count = (body->size + FRAME_BYTES_MAX - 1) / FRAME_BYTES_MAX;
    buffer_clear(&packet->frames);
    uv_buf_t *pieces = buffer_extend(&packet->frames,
                                     count * (2 * sizeof(uv_buf_t) + sizeof(struct frame_prefix)));
    if (pieces == NULL || body->failed) {
        end_write(connection, packet, UV_ENOMEM);
        return;
    }
    struct frame_prefix *prefixes = (struct frame_prefix *)(pieces + 2 * count);
    for (size_t i = 0; i < count; i++) {
        size_t offset = i * FRAME_BYTES_MAX;
        prefixes[i] = frame_prefix_at(packet->header_bytes, body->size, offset);
        pieces[2 * i] = uv_buf_init((char *)&prefixes[i], sizeof prefixes[i]);
        pieces[2 * i + 1] = uv_buf_init((char *)body->data + offset, prefixes[i].frame_bytes);
    }
    write_pieces(connection, packet, pieces, 2 * count);
}

/* The whole message is sealed at once, so that libuv's queue is the only one. */
static void start_sealed_write(struct connection *connection, struct packet *packet)
{
    const struct buffer *body = &packet->body;
    struct buffer *sealed = &packet->frames;
    buffer_clear(sealed);
    bool ok = !body->failed && buffer_reserve(sealed, body->size);
    for (size_t offset = 0; ok && offset < body->size; offset += FRAME_BYTES_MAX) {
        struct frame_prefix prefix = frame_prefix_at(packet->header_bytes, body->size, offset);
        ok = tls_seal(connection->tls, (struct bytes){&prefix, sizeof prefix}, sealed) &&
             tls_seal(connection->tls, (struct bytes){body->data + offset, prefix.frame_bytes},
                      sealed);
    }
    if (ok) {
        uv_buf_t piece = {.base = (char *)sealed->data, .len = sealed->size};
        write_pieces(connection, packet, &piece, 1);
    } else {
        end_write(connection, packet, UV_ENOMEM);
    }
}

void connection_send(struct connection *connection, struct packet *packet)
{
    packet->writing = true;
    connection->spoke_ms = clock_ms();
    if (connection->closing || (connection->tls != NULL && !tls_is_open(connection->tls))) {
        end_write(connection, packet, UV_ECANCELED);
    } else if (connection->tls != NULL) {
        start_sealed_write(connection, packet);
    } else {
        start_write(connection, packet);
    }
}

size_t connection_unsent_bytes(const struct connection *connection)
{
    return uv_stream_get_write_queue_size((const uv_stream_t *)&connection->tcp);
}

static uint64_t heartbeat_interval_ms(uint64_t deadline_ms)
{
    return MIN_OF(MAX_OF(deadline_ms / HEARTBEATS_PER_DEADLINE, 1), HEARTBEAT_MS_MAX);
}

void connection_keep_alive(struct connection *connection, uint64_t deadline_ms)
{
    /* If damage has raised a record's length, heartbeats would take minutes to fill it. */
    if (connection->stuck_ms != 0 && clock_ms() - connection->stuck_ms > deadline_ms / 4) {
        report_broken(connection, STATUS_CORRUPT, "the stream has stalled within a record");
    } else if (!connection->heartbeat.writing &&
               clock_ms() - connection->spoke_ms >= heartbeat_interval_ms(deadline_ms)) {
        packet_begin(&connection->heartbeat,
                     &(struct message){.type = MESSAGE_HEARTBEAT, .heartbeat = {deadline_ms}});
        connection_send(connection, &connection->heartbeat);
    }
}
