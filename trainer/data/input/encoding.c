#include "trainer/data/input/encoding.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum {
    CHUNK_BYTES = 16 << 10,
    GROWTH_MAX = 16 /* In TSCII, one byte becomes as many as four characters. */
};

/* NULL for UTF-8. */
static const char *name_encoding(const struct job *job, const struct buffer *start)
{
    static const struct {
        const char *mark;
        size_t size;
        const char *name;
    } marks[] = {{BYTE_ORDER_MARK, 3, NULL},
                 {"\xff\xfe\0\0", 4, "UTF-32LE"},
                 {"\0\0\xfe\xff", 4, "UTF-32BE"},
                 {"\xff\xfe", 2, "UTF-16LE"},
                 {"\xfe\xff", 2, "UTF-16BE"}};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (start->size >= marks[i].size &&
            memcmp(start->data, marks[i].mark, marks[i].size) == 0) {
            return marks[i].name;
        }
    }
    const char *name = job->data.encoding;
    return name == NULL || strcasecmp(name, "UTF-8") == 0 ? NULL : name;
}

static enum status read_chunk(struct encoding *encoding, struct error *err)
{
    struct buffer *raw = &encoding->raw;
    size_t size;
    TRY(input_read(encoding->input, (char *)raw->data + raw->size, CHUNK_BYTES - raw->size, &size,
                   err));
    raw->size += size;
    encoding->input_ended = raw->size < CHUNK_BYTES;
    return STATUS_OK;
}

/* Fills `ready`, and leaves in `raw` the start of a character that the chunk cuts. */
static enum status convert(struct encoding *encoding, struct error *err)
{
    struct buffer *raw = &encoding->raw;
    char *in = (char *)raw->data;
    char *start = (char *)encoding->ready.data;
    char *out = start;
    size_t room = encoding->ready.capacity;
    bool is_wrong =
        iconv(encoding->converter, &in, &raw->size, &out, &room) == (size_t)-1 && errno != EINVAL;
    memmove(raw->data, in, raw->size);
    if (encoding->input_ended) {
        /* Some encodings hold a letter back, in case an accent follows. */
        iconv(encoding->converter, NULL, NULL, &out, &room);
    }
    encoding->ready.size = (size_t)(out - start);
    encoding->given = 0;
    for (const char *at = start; at < out; at++) {
        encoding->lines_converted += *at == '\n';
    }
    if (is_wrong || (encoding->input_ended && raw->size > 0)) {
        return FAIL(err, STATUS_INVALID, "%s:%" PRIu64 ": the %.64s text has %s", encoding->path,
                    encoding->lines_converted + 1, encoding->name,
                    is_wrong ? "bytes that are no character; check data.encoding, or copy the file "
                               "again"
                             : "half a character; copy the file again");
    }
    return STATUS_OK;
}

static enum status read_start(struct encoding *encoding, const struct job *job, struct error *err)
{
    TRY(read_chunk(encoding, err));
    const char *name = name_encoding(job, &encoding->raw);
    if (!buffer_reserve(&encoding->ready, (name == NULL ? 1 : GROWTH_MAX) * (size_t)CHUNK_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    if (name == NULL) {
        buffer_append(&encoding->ready, encoding->raw.data, encoding->raw.size);
        return STATUS_OK;
    }
    encoding->converter = iconv_open("UTF-8", name);
    if ((intptr_t)encoding->converter == -1) {
        return FAIL_ERRNO(err, STATUS_IO, "%s: cannot convert from %.64s", encoding->path, name);
    }
    encoding->name = name;
    return convert(encoding, err);
}

enum status encoding_open(struct encoding *encoding, const struct source_name *name,
                          struct error *err)
{
    encoding_close(encoding);
    *encoding =
        (struct encoding){.path = name->path, .raw = encoding->raw, .ready = encoding->ready};
    buffer_clear(&encoding->raw);
    buffer_clear(&encoding->ready);
    if (!buffer_reserve(&encoding->raw, CHUNK_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(input_open(name, &encoding->input, err));
    TRY(read_start(encoding, name->job, err));
    const uint8_t *text = encoding->ready.data;
    size_t size = encoding->ready.size;
    encoding->given = size >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    encoding->mark_bytes = encoding->given;
    const uint8_t *newline = memchr(text, '\n', size);
    size_t line_bytes = newline == NULL ? size : (size_t)(newline - text);
    if (memchr(text, '\0', line_bytes) != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s:1: the file is binary, or UTF-16 or UTF-32 with no byte order mark; save "
                    "it as UTF-8 text, or name its encoding in data.encoding",
                    name->path);
    }
    const uint8_t *first_return = memchr(text, '\r', line_bytes);
    encoding->has_lone_returns = first_return != NULL && first_return + 2 < text + line_bytes;
    return STATUS_OK;
}

void encoding_close(struct encoding *encoding)
{
    input_close(encoding->input);
    encoding->input = NULL;
    if (encoding->name != NULL) {
        iconv_close(encoding->converter);
        encoding->name = NULL;
    }
}

void encoding_fini(struct encoding *encoding)
{
    encoding_close(encoding);
    buffer_fini(&encoding->raw);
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
        } else if (encoding->name != NULL) {
            TRY(read_chunk(encoding, err));
            TRY(convert(encoding, err));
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
