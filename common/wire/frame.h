/* frame.h: a message as a run of frames. No I/O.
 *
 * A message's body is its header, zeros up to a multiple of 8 bytes, and its payload. The body is
 * cut into frames, each with a prefix. The reader puts it together again in one aligned buffer. */
#pragma once

#include "common/base/budget.h"
#include "common/wire/message.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames and files are little-endian");

#define FRAME_MAGIC "SHRD"

enum {
    WIRE_VERSION = 2,
    FRAME_BYTES_MAX = 4 << 20,
    FRAME_MORE = 1,
    PAYLOAD_ALIGNMENT = 8
};

struct frame_prefix {
    char magic[4];
    uint16_t version;
    uint16_t flags;        /* FRAME_MORE if the next frame goes on with this message. */
    uint32_t header_bytes; /* Of the message; 0 in all frames but its first. */
    uint32_t frame_bytes;  /* That follow this prefix. */
};

/* Empties `body`, and writes the header and its padding. The payload is to be appended. Returns
 * the header's length. */
size_t body_begin(struct buffer *body, const struct message *message);
/* The prefix of the frame that starts at `offset` in a body. */
struct frame_prefix frame_prefix_at(size_t header_bytes, size_t body_bytes, size_t offset);

/* Starts as {0}, with `message_bytes_max` set. */
struct frame_reader {
    size_t message_bytes_max;
    struct budget *budget; /* A large message must fit in it; or NULL. */
    bool is_for_reader;    /* The peer has joined to read a checkpoint. */
    struct buffer body;    /* May be swapped for another once a message is whole. */
    struct frame_prefix prefix;
    size_t prefix_filled;
    size_t frame_left;
    size_t header_bytes; /* 0 between messages. */
};

/* Where the stream's next bytes belong, and how many fit. */
void *frame_reader_space(struct frame_reader *reader, size_t *size);
/* Says that `size` bytes were put there. STATUS_AGAIN: read more. STATUS_OK: `message` is whole,
 * and points into reader->body until the next call. Anything else: drop the peer. */
MUST_USE enum status frame_reader_advance(struct frame_reader *reader, size_t size,
                                          struct message *message, struct error *err);
