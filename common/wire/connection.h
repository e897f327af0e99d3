/* connection.h: messages over TCP on libuv, in plain text or TLS, for both ends. Its loop's
 * thread only. */
#pragma once

#include "common/wire/frame.h"
#include "common/wire/tls.h"

#include <uv.h>

/* An encoded message. Starts as {0}, and keeps its memory from one message to the next. */
struct packet {
    struct buffer body;
    size_t header_bytes;
    struct buffer frames; /* The pieces handed to libuv, and their prefixes; or all, sealed. */
    uv_write_t write;
    bool writing;
};

/* Any thread. Append the payload to packet->body afterwards. */
void packet_begin(struct packet *packet, const struct message *message);
void packet_fini(struct packet *packet);
/* The memory that it keeps. */
size_t packet_capacity(const struct packet *packet);

struct connection;

struct connection_events {
    /* Packets may be sent from now on: under TLS, the handshake is over. May be NULL. */
    void (*opened)(struct connection *connection);
    /* `message` points into connection->reader.body, which the handler may swap for another. */
    void (*message)(struct connection *connection, const struct message *message);
    /* The packet is the owner's again, whether it was written or not. */
    void (*written)(struct connection *connection, struct packet *packet);
    /* The handler closes the connection. STATUS_IO: the stream has ended. STATUS_INVALID: the ends
     * have different secrets. STATUS_CORRUPT: TLS found damage. Otherwise a frame is malformed. */
    void (*broken)(struct connection *connection, enum status status, const char *cause);
    /* The last event: the connection may be freed, or initialised again. */
    void (*closed)(struct connection *connection);
};

enum {
    CONNECTION_INBOX_BYTES = 8 << 10
};

struct connection {
    uv_tcp_t tcp;
    const struct connection_events *events;
    void *owner;
    struct frame_reader reader;
    struct tls *tls;   /* NULL in plain text. */
    uint64_t heard_ms; /* When bytes last came in. Under TLS, only authentic ones count. */
    uint64_t stuck_ms; /* Since when bytes have come in that TLS cannot decrypt yet, or 0. */
    uint64_t spoke_ms;
    bool paused, closing;
    size_t queued_writes;
    struct packet heartbeat;
    /* Small messages are read here, several at a time; large ones go straight to their place. */
    size_t inbox_start, inbox_end;
    uint8_t inbox[CONNECTION_INBOX_BYTES];
};

void connection_init(struct connection *connection, uv_loop_t *loop,
                     const struct connection_events *events, void *owner, size_t message_bytes_max);
/* Once `tcp` is connected: starts reading. A NULL `context` means plain text. */
void connection_start(struct connection *connection, const struct tls_context *context);
/* May be called twice. Events other than `written` and `closed` stop at once. */
void connection_close(struct connection *connection);

/* Queues the packet; `written` follows, perhaps before this returns. Before `opened`, or once TLS
 * has failed, nothing is sent. */
void connection_send(struct connection *connection, struct packet *packet);
size_t connection_unsent_bytes(const struct connection *connection);
/* While paused, nothing is read and no message is delivered. */
void connection_pause(struct connection *connection, bool paused);

/* Call it often. Sends a heartbeat, which names the deadline, if nothing was sent of late. */
void connection_keep_alive(struct connection *connection, uint64_t deadline_ms);
