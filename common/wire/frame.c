#include "common/wire/frame.h"

#include "common/base/text.h"

#include <string.h>

enum {
    TLS_HANDSHAKE_RECORD = 22
};

size_t body_begin(struct buffer *body, const struct message *message)
{
    static const uint8_t zeros[PAYLOAD_ALIGNMENT];
    buffer_clear(body);
    message_encode(message, body);
    size_t header_bytes = body->size;
    buffer_append(body, zeros, round_up(header_bytes, PAYLOAD_ALIGNMENT) - header_bytes);
    return header_bytes;
}

struct frame_prefix frame_prefix_at(size_t header_bytes, size_t body_bytes, size_t offset)
{
    size_t left = body_bytes - offset;
    struct frame_prefix prefix = {.version = WIRE_VERSION,
                                  .flags = left > FRAME_BYTES_MAX ? FRAME_MORE : 0,
                                  .header_bytes = offset == 0 ? (uint32_t)header_bytes : 0,
                                  .frame_bytes = (uint32_t)MIN_OF(left, FRAME_BYTES_MAX)};
    memcpy(prefix.magic, FRAME_MAGIC, sizeof prefix.magic);
    return prefix;
}

void *frame_reader_space(struct frame_reader *reader, size_t *size)
{
    if (reader->frame_left > 0) {
        *size = reader->frame_left;
        return reader->body.data + reader->body.size;
    }
    *size = sizeof reader->prefix - reader->prefix_filled;
    return (uint8_t *)&reader->prefix + reader->prefix_filled;
}

/* Asked again after each read, since other connections fill their buffers meanwhile. */
static enum status read_on(struct frame_reader *reader, struct error *err)
{
    if (reader->body.size + reader->frame_left < LARGE_MESSAGE_BYTES ||
        budget_check_message(reader->budget, reader->frame_left, reader->is_for_reader, err) ==
            STATUS_OK) {
        return STATUS_AGAIN;
    }
    /* What has come so far fills the limit, and would cost other jobs their rows. */
    buffer_fini(&reader->body);
    reader->frame_left = 0;
    budget_trim(reader->budget);
    return STATUS_NO_MEMORY;
}

/* Every limit is checked before any memory is set aside for the frame. */
static enum status begin_frame(struct frame_reader *reader, struct error *err)
{
    const struct frame_prefix *prefix = &reader->prefix;
    bool is_first = reader->header_bytes == 0;
    if (prefix->version != WIRE_VERSION) {
        return FAIL(err, STATUS_PROTOCOL, "got wire version %u, and this build speaks version %d",
                    prefix->version, WIRE_VERSION);
    }
    if (prefix->frame_bytes > FRAME_BYTES_MAX) {
        return FAIL(err, STATUS_PROTOCOL, "a frame of %u bytes is over the limit of %d",
                    prefix->frame_bytes, FRAME_BYTES_MAX);
    }
    if (prefix->frame_bytes == 0 || prefix->flags > FRAME_MORE ||
        is_first == (prefix->header_bytes == 0)) {
        return FAIL(err, STATUS_PROTOCOL, "a frame's prefix is malformed");
    }
    if (is_first) {
        buffer_clear(&reader->body);
        reader->header_bytes = prefix->header_bytes;
    }
    size_t total = reader->body.size + prefix->frame_bytes;
    if (total > reader->message_bytes_max) {
        return FAIL(err, STATUS_PROTOCOL, "a message is over the limit of %s",
                    text_size(reader->message_bytes_max).text);
    }
    if (!buffer_reserve(&reader->body, total)) {
        return FAIL_NO_MEMORY(err);
    }
    reader->frame_left = prefix->frame_bytes;
    reader->prefix_filled = 0;
    return read_on(reader, err);
}

static enum status end_message(struct frame_reader *reader, struct message *message,
                               struct error *err)
{
    struct bytes header = {reader->body.data, reader->header_bytes};
    size_t payload_at = round_up(header.size, PAYLOAD_ALIGNMENT);
    reader->header_bytes = 0;
    if (payload_at > reader->body.size) {
        return FAIL(err, STATUS_PROTOCOL, "a header is longer than its message");
    }
    TRY(message_decode(&header, message, err));
    if (header.size != 0) {
        return FAIL(err, STATUS_PROTOCOL, "a header has bytes after its map");
    }
    message->payload =
        (struct bytes){reader->body.data + payload_at, reader->body.size - payload_at};
    return STATUS_OK;
}

static enum status check_magic(const struct frame_reader *reader, struct error *err)
{
    const char *magic = reader->prefix.magic;
    if (memcmp(magic, FRAME_MAGIC, MIN_OF(reader->prefix_filled, strlen(FRAME_MAGIC))) == 0) {
        return STATUS_OK;
    }
    return magic[0] == TLS_HANDSHAKE_RECORD
               ? FAIL(err, STATUS_PROTOCOL, "the peer has a secret, and this end has none")
               : FAIL(err, STATUS_PROTOCOL, "the peer does not speak sherd's protocol");
}

enum status frame_reader_advance(struct frame_reader *reader, size_t size, struct message *message,
                                 struct error *err)
{
    if (reader->frame_left == 0) {
        reader->prefix_filled += size;
        TRY(check_magic(reader, err));
        return reader->prefix_filled < sizeof reader->prefix ? STATUS_AGAIN
                                                             : begin_frame(reader, err);
    }
    reader->body.size += size;
    reader->frame_left -= size;
    if (reader->frame_left > 0 || reader->prefix.flags == FRAME_MORE) {
        return read_on(reader, err);
    }
    return end_message(reader, message, err);
}
