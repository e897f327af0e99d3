#include "trainer/exchange/safetensors.h"

#include "common/base/file.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/exchange/export_format.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum {
    HEADER_BYTES_MAX = 100000000 /* As in the format's own reader. */
};

/* The header is JSON of one fixed shape: an object of flat objects, whose values are strings or
 * lists of integers. A NUL follows it. Each `take` moves `*at`, and is false if it does not fit. */

static bool take(const char **at, char wanted)
{
    *at += strspn(*at, " \t\r\n");
    bool is_there = **at == wanted;
    *at += is_there;
    return is_there;
}

static bool take_string(const char **at, struct bytes *text)
{
    if (!take(at, '"')) {
        return false;
    }
    const char *start = *at;
    while (**at != '"' && **at != '\0') {
        *at += **at == '\\' && (*at)[1] != '\0' ? 2 : 1;
    }
    *text = (struct bytes){start, (size_t)(*at - start)};
    return take(at, '"');
}

/* Keeps the first two. */
static bool take_integers(const char **at, uint64_t values[2], size_t *count)
{
    if (!take(at, '[')) {
        return false;
    }
    for (*count = 0; !take(at, ']'); ++*count) {
        if (*count > 0 && !take(at, ',')) {
            return false;
        }
        *at += strspn(*at, " \t\r\n");
        struct bytes digits = {*at, strspn(*at, "0123456789")};
        uint64_t value;
        struct error ignored;
        if (digits.size == 0 || value_id(digits, &value, &ignored) != STATUS_OK) {
            return false;
        }
        *at += digits.size;
        if (*count < 2) {
            values[*count] = value;
        }
    }
    return true;
}

static bool is(struct bytes text, const char *word)
{
    return bytes_equal(text, text_bytes(word));
}

static bool take_member(const char **at, struct safetensors *file, struct tensor *tensor)
{
    struct bytes key;
    struct bytes ignored;
    if (!take_string(at, &key) || !take(at, ':')) {
        return false;
    }
    if (is(tensor->name, "__metadata__")) {
        return take_string(at, is(key, EXPORT_VERSION_KEY)       ? &file->version
                               : is(key, EXPORT_DESCRIPTION_KEY) ? &file->description
                                                                 : &ignored);
    }
    if (is(key, "shape")) {
        return take_integers(at, tensor->shape, &tensor->rank);
    }
    if (is(key, "data_offsets")) {
        size_t count;
        return take_integers(at, tensor->offsets, &count) && count == 2;
    }
    return take_string(at, is(key, "dtype") ? &tensor->dtype : &ignored);
}

static bool take_header(const char **at, struct safetensors *file)
{
    if (!take(at, '{')) {
        return false;
    }
    for (size_t i = 0; !take(at, '}'); i++) {
        struct tensor tensor = {.dtype = {"", 0}, .shape = {1, 1}};
        if ((i > 0 && !take(at, ',')) || !take_string(at, &tensor.name) || !take(at, ':') ||
            !take(at, '{')) {
            return false;
        }
        for (size_t j = 0; !take(at, '}'); j++) {
            if ((j > 0 && !take(at, ',')) || !take_member(at, file, &tensor)) {
                return false;
            }
        }
        if (!is(tensor.name, "__metadata__")) {
            buffer_append(&file->tensors, &tensor, sizeof tensor);
        }
    }
    return true;
}

static enum status read_at(int fd, uint64_t offset, void *data, size_t size, struct error *err)
{
    size_t got;
    if (lseek(fd, (off_t)offset, SEEK_SET) < 0 || !file_read_some(fd, data, size, &got)) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot read it");
    }
    return got == size ? STATUS_OK : FAIL(err, STATUS_INVALID, "it is cut short");
}

enum status safetensors_init(struct safetensors *file, int fd, uint64_t size, struct error *err)
{
    *file = (struct safetensors){.fd = fd};
    uint64_t header_bytes;
    TRY(read_at(fd, 0, &header_bytes, sizeof header_bytes, err));
    file->data_start = sizeof header_bytes + header_bytes;
    if (header_bytes > HEADER_BYTES_MAX || file->data_start > size) {
        return FAIL(err, STATUS_INVALID,
                    "it is cut short or damaged: its header claims %" PRIu64 " bytes",
                    header_bytes);
    }
    file->data_bytes = size - file->data_start;
    char *header = buffer_extend(&file->header, header_bytes + 1);
    if (header == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(read_at(fd, sizeof header_bytes, header, header_bytes, err));
    header[header_bytes] = '\0';
    const char *at = header;
    if (!take_header(&at, file)) {
        return FAIL(err, STATUS_INVALID, "its header is damaged at byte %zu",
                    sizeof header_bytes + (size_t)(at - header));
    }
    return file->tensors.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void safetensors_fini(struct safetensors *file)
{
    buffer_fini(&file->header);
    buffer_fini(&file->tensors);
}

const struct tensor *safetensors_find(const struct safetensors *file, const char *name)
{
    const struct tensor *tensors = (const void *)file->tensors.data;
    for (size_t i = 0; i < file->tensors.size / sizeof *tensors; i++) {
        if (is(tensors[i].name, name)) {
            return &tensors[i];
        }
    }
    return NULL;
}

enum status tensor_open(struct tensor_stream *stream, const struct safetensors *file,
                        const struct tensor *tensor, bool holds_ids, struct error *err)
{
    static const struct {
        const char *dtype;
        size_t bytes;
    } elements[] = {{"F16", 2}, {"BF16", 2}, {"F32", 4}, {"F64", 8}, {"I64", 8}};
    size_t element = 0;
    while (element < COUNT_OF(elements) && !is(tensor->dtype, elements[element].dtype)) {
        element++;
    }
    if (element == COUNT_OF(elements) || holds_ids != (element == ELEMENT_I64)) {
        return FAIL(err, STATUS_INVALID, "tensor '%.*s' is %.*s, not %s", QUOTED(tensor->name),
                    QUOTED(tensor->dtype), holds_ids ? "I64" : "F32, F16, BF16 or F64");
    }
    const uint64_t *offsets = tensor->offsets;
    uint64_t bytes;
    if (tensor->rank > 2 || __builtin_mul_overflow(tensor->shape[0], tensor->shape[1], &bytes) ||
        __builtin_mul_overflow(bytes, elements[element].bytes, &bytes) || offsets[0] > offsets[1] ||
        offsets[1] - offsets[0] != bytes) {
        return FAIL(err, STATUS_INVALID, "the shape of tensor '%.*s' does not fit its bytes",
                    QUOTED(tensor->name));
    }
    if (offsets[1] > file->data_bytes) {
        return FAIL(err, STATUS_INVALID, "it is cut short in tensor '%.*s'", QUOTED(tensor->name));
    }
    *stream = (struct tensor_stream){.fd = file->fd,
                                     .element = (enum element)element,
                                     .element_bytes = elements[element].bytes,
                                     .offset = file->data_start + offsets[0],
                                     .end = file->data_start + offsets[1]};
    return STATUS_OK;
}

/* The element's bytes, as the low ones of `*bits`. */
static enum status read_bits(struct tensor_stream *stream, uint64_t *bits, struct error *err)
{
    if (stream->used == stream->filled) {
        ASSERT(stream->offset < stream->end);
        stream->used = 0;
        stream->filled = MIN_OF(stream->end - stream->offset, sizeof stream->chunk);
        TRY(read_at(stream->fd, stream->offset, stream->chunk, stream->filled, err));
        stream->offset += stream->filled;
    }
    *bits = 0;
    memcpy(bits, stream->chunk + stream->used, stream->element_bytes);
    stream->used += stream->element_bytes;
    return STATUS_OK;
}

enum status tensor_read_id(struct tensor_stream *stream, uint64_t *id, struct error *err)
{
    return read_bits(stream, id, err);
}

/* A sign, 5 bits of exponent and 10 of fraction. */
static float half_value(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    float fraction = (float)(bits & 1023);
    float size = exponent == 31  ? INFINITY
                 : exponent == 0 ? ldexpf(fraction, -24)
                                 : ldexpf(fraction + 1024, exponent - 25);
    return bits >> 15 ? -size : size;
}

static double value_of(enum element element, uint64_t bits)
{
    if (element == ELEMENT_F64) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    float value;
    bits <<= element == ELEMENT_BF16 ? 16 : 0;
    memcpy(&value, &bits, sizeof value);
    return element == ELEMENT_F16 ? half_value(bits) : value;
}

enum status tensor_read_floats(struct tensor_stream *stream, float *values, size_t count,
                               struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        TRY(read_bits(stream, &bits, err));
        double value = value_of(stream->element, bits);
        if (isnan(value) || fabs(value) > FLT_MAX) {
            return FAIL(err, STATUS_INVALID, "it holds a number that is not finite");
        }
        values[i] = (float)value;
    }
    return STATUS_OK;
}
