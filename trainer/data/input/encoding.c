#include "trainer/data/input/encoding.h"

#include <string.h>

enum {
    CHUNK_BYTES = 16 << 10
};

static uint8_t *write_utf8(uint8_t *out, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (uint8_t)(leads[more] | code >> 6 * more);
    while (more-- > 0) {
        *out++ = (uint8_t)(0x80 | (code >> 6 * more & 0x3f));
    }
    return out;
}

/* `ready` has room for twice the chunk. */
static enum status convert_utf16(struct encoding *encoding, const uint8_t *chunk, size_t size,
                                 struct error *err)
{
    uint8_t *out = encoding->ready.data;
    size_t high = encoding->is_big_endian ? 0 : 1;
    bool is_whole = size % 2 == 0;
    for (size_t i = 0; is_whole && i < size; i += 2) {
        uint32_t unit = (uint32_t)chunk[i + high] << 8 | chunk[i + 1 - high];
        uint32_t first = encoding->high_surrogate;
        is_whole = (unit >> 10 == 0xdc00 >> 10) == (first != 0);
        encoding->high_surrogate = unit >> 10 == 0xd800 >> 10 ? unit : 0;
        if (first != 0) {
            out = write_utf8(out, 0x10000 + ((first & 0x3ff) << 10 | (unit & 0x3ff)));
        } else if (encoding->high_surrogate == 0) {
            out = write_utf8(out, unit);
        }
    }
    encoding->ready.size = (size_t)(out - encoding->ready.data);
    if (!is_whole || (encoding->input_ended && encoding->high_surrogate != 0)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: the UTF-16 text has half a character; copy the file again",
                    encoding->path);
    }
    return STATUS_OK;
}

/* Without a mark, UTF-16 shows in the zero halves of the first two characters. */
static void detect_utf16(struct encoding *encoding, const uint8_t *chunk, size_t size)
{
    for (size_t low = 0; low < 2 && size >= 2; low++) {
        size_t high = 1 - low;
        bool is_marked = chunk[low] == 0xff && chunk[high] == 0xfe;
        if (is_marked || (size >= 4 && chunk[high] == 0 && chunk[2 + high] == 0 &&
                          chunk[low] != 0 && chunk[2 + low] != 0)) {
            encoding->is_utf16 = true;
            encoding->is_big_endian = low == 1;
        }
    }
}

static enum status read_chunk(struct encoding *encoding, bool is_first, struct error *err)
{
    uint8_t chunk[CHUNK_BYTES];
    size_t size;
    TRY(input_read(encoding->input, (char *)chunk, sizeof chunk, &size, err));
    encoding->input_ended = size < sizeof chunk;
    encoding->given = 0;
    if (is_first) {
        detect_utf16(encoding, chunk, size);
    }
    if (encoding->is_utf16) {
        return convert_utf16(encoding, chunk, size, err);
    }
    memcpy(encoding->ready.data, chunk, size);
    encoding->ready.size = size;
    return STATUS_OK;
}

enum status encoding_open(struct encoding *encoding, const struct source_name *name,
                          struct error *err)
{
    encoding_close(encoding);
    *encoding = (struct encoding){.path = name->path, .ready = encoding->ready};
    if (!buffer_reserve(&encoding->ready, 2 * CHUNK_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(input_open(name, &encoding->input, err));
    TRY(read_chunk(encoding, true, err));
    const uint8_t *text = encoding->ready.data;
    size_t size = encoding->ready.size;
    encoding->given = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    const uint8_t *newline = memchr(text, '\n', size);
    size_t line_bytes = newline == NULL ? size : (size_t)(newline - text);
    if (memchr(text, '\0', line_bytes) != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s:1: the file is binary or UTF-32; save it as UTF-8 text", name->path);
    }
    const uint8_t *first_return = memchr(text, '\r', line_bytes);
    encoding->has_lone_returns = first_return != NULL && first_return + 2 < text + line_bytes;
    return STATUS_OK;
}

void encoding_close(struct encoding *encoding)
{
    input_close(encoding->input);
    encoding->input = NULL;
}

void encoding_fini(struct encoding *encoding)
{
    encoding_close(encoding);
    buffer_fini(&encoding->ready);
}

enum status encoding_read(struct encoding *encoding, char *data, size_t capacity, size_t *size,
                          struct error *err)
{
    for (*size = 0; *size < capacity;) {
        size_t room = capacity - *size;
        size_t got = MIN_OF(room, encoding->ready.size - encoding->given);
        if (got > 0) {
            memcpy(data + *size, encoding->ready.data + encoding->given, got);
            encoding->given += got;
        } else if (encoding->input_ended) {
            break;
        } else if (encoding->is_utf16) {
            TRY(read_chunk(encoding, false, err));
        } else {
            TRY(input_read(encoding->input, data + *size, room, &got, err));
            encoding->input_ended = got < room;
        }
        *size += got;
    }
    for (size_t i = 0; encoding->has_lone_returns && i < *size; i++) {
        data[i] = (char)(data[i] == '\r' ? '\n' : data[i]);
    }
    return STATUS_OK;
}
