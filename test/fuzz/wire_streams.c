/* Streams of frames and of TLS records, in pieces of any size. A whole one must arrive as it was
 * sent. A damaged one may be refused, and under TLS must never yield other bytes. */
#include "test/fuzz/fuzz_wire.h"

#include "common/wire/frame.h"
#include "common/wire/tls.h"

#include <stdio.h>
#include <string.h>

enum {
    MESSAGE_BYTES_MAX = 16 << 10,
    /* Enough for a change of keys. */
    MANY_RECORDS = 70000,
    RECORD_OVERHEAD_BYTES = 22
};

static void append_noise(struct buffer *out, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        buffer_append(out, &(uint8_t){(uint8_t)draw(UINT8_MAX + 1)}, 1);
    }
}

/* Moves a piece of the stream, from `*at` on, to a space of `size` bytes. */
static size_t move_piece(const struct buffer *stream, size_t *at, void *space, size_t size)
{
    size = MIN_OF(size, stream->size - *at);
    size = one_in(2) ? size : 1 + draw(size);
    memcpy(space, stream->data + *at, size);
    *at += size;
    return size;
}

static void append_message(struct buffer *stream, struct buffer *bodies)
{
    struct message message = {0};
    *(one_in(2) ? &message.type : &message.answers) = draw(MESSAGE_TYPE_COUNT);
    struct buffer storage[8] = {{0}};
    for (size_t i = draw(COUNT_OF(storage)); i > 0; i--) {
        damage_field(&message, &storage[i]);
    }
    message.status = STATUS_OK; /* The decoder changes one that it does not know. */
    struct buffer body = {0};
    size_t header_bytes = body_begin(&body, &message);
    append_noise(&body, draw(40));
    for (size_t at = 0, size; at < body.size; at += size) {
        size = one_in(2) ? body.size - at : 1 + draw(body.size - at);
        struct frame_prefix prefix = frame_prefix_at(header_bytes, at + size, at);
        prefix.flags = at + size < body.size ? FRAME_MORE : 0;
        buffer_append(stream, &prefix, sizeof prefix);
        buffer_append(stream, body.data + at, size);
    }
    buffer_append(bodies, body.data, body.size);
    buffer_fini(&body);
    for (size_t i = 0; i < COUNT_OF(storage); i++) {
        buffer_fini(&storage[i]);
    }
}

void fuzz_frames(uint64_t *accepted)
{
    struct buffer stream = {0}, sent = {0}, received = {0}, body = {0};
    for (size_t i = draw(3); i < 3; i++) {
        append_message(&stream, &sent);
    }
    size_t damages = draw(4);
    for (size_t i = 0; i < damages; i++) {
        damage_bytes(&stream);
    }
    struct frame_reader reader = {.message_bytes_max = MESSAGE_BYTES_MAX};
    enum status status = STATUS_AGAIN;
    struct error err = {""};
    for (size_t at = 0, size; at < stream.size && status <= STATUS_AGAIN;) {
        struct message message;
        void *space = frame_reader_space(&reader, &size);
        status =
            frame_reader_advance(&reader, move_piece(&stream, &at, space, size), &message, &err);
        require(reader.body.capacity <= 2 * (size_t)MESSAGE_BYTES_MAX, "memory past the limit");
        if (status == STATUS_OK) {
            body_begin(&body, &message);
            buffer_append(&received, body.data, body.size);
            buffer_append(&received, message.payload.data, message.payload.size);
        }
    }
    require(status <= STATUS_AGAIN || (status == STATUS_PROTOCOL && err.message[0] != '\0'),
            "a refusal has the wrong status, or no cause");
    require(damages > 0 || bytes_equal(buffer_bytes(&sent), buffer_bytes(&received)),
            "whole messages arrived changed");
    *accepted += status == STATUS_OK;
    struct buffer *buffers[] = {&stream, &sent, &received, &body, &reader.body};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffer_fini(buffers[i]);
    }
}

struct end {
    struct tls *tls;
    bool has_failed;
    struct buffer out, said, heard;
};

static void work(struct end *end)
{
    struct error err;
    enum status status =
        tls_is_open(end->tls) ? STATUS_OK : tls_handshake(end->tls, &end->out, &err);
    while (status == STATUS_OK) {
        uint8_t plain[512];
        size_t size = 1 + draw(sizeof plain);
        status = tls_read(end->tls, plain, &size, &err);
        buffer_append(&end->heard, plain, status == STATUS_OK ? size : 0);
    }
    end->has_failed = status != STATUS_AGAIN;
}

static void speak(struct end *end, size_t records, size_t record_bytes)
{
    size_t before = end->out.size;
    for (size_t i = 0; i < records; i++) {
        append_noise(&end->said, record_bytes);
        struct bytes plain = {end->said.data + end->said.size - record_bytes, record_bytes};
        require(tls_seal(end->tls, plain, &end->out), "sealing failed");
    }
    require(records < MANY_RECORDS ||
                end->out.size - before > records * (record_bytes + RECORD_OVERHEAD_BYTES),
            "the key was not changed");
}

static struct tls *create_tls(enum tls_role role)
{
    static struct tls_context *contexts[2];
    struct error err;
    if (contexts[role] == NULL) {
        FILE *file = fopen("secret", "we");
        require(file != NULL && fprintf(file, "%032d", 1) > 0 && fclose(file) == 0, "no file");
        require(tls_context_create("secret", role, &contexts[role], &err) == STATUS_OK,
                err.message);
    }
    return tls_create(contexts[role]);
}

void fuzz_tls(uint64_t *accepted)
{
    const size_t turns = 8;
    struct end ends[] = {{.tls = create_tls(TLS_CLIENT)}, {.tls = create_tls(TLS_SERVER)}};
    size_t damaged_turn = draw(turns + 2);
    work(&ends[0]);
    for (size_t turn = 0; turn < turns; turn++) {
        struct end *from = &ends[turn % 2];
        struct end *to = &ends[1 - turn % 2];
        if (tls_is_open(from->tls) && !from->has_failed) {
            bool is_long = damaged_turn == turns && turn == turns - 2;
            speak(from, is_long ? MANY_RECORDS : 1, is_long ? 1 : 1 + draw(20000));
        }
        if (turn == damaged_turn) {
            damage_bytes(&from->out);
        }
        for (size_t at = 0, size; at < from->out.size && !to->has_failed; work(to)) {
            void *space = tls_space(to->tls, &size);
            tls_received(to->tls, move_piece(&from->out, &at, space, size));
        }
        buffer_clear(&from->out);
        require(to->heard.size <= from->said.size &&
                    bytes_equal(buffer_bytes(&to->heard),
                                (struct bytes){from->said.data, to->heard.size}),
                "TLS yielded bytes that were not sent");
        require(turn >= damaged_turn || (!to->has_failed && to->heard.size == from->said.size),
                "a whole stream did not arrive");
    }
    *accepted += !ends[0].has_failed && !ends[1].has_failed;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        tls_destroy(ends[i].tls);
        buffer_fini(&ends[i].out);
        buffer_fini(&ends[i].said);
        buffer_fini(&ends[i].heard);
    }
}
