#include "trainer/exchange/safetensors.h"

#include "common/base/file.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/exchange/export_format.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    HEADER_BYTES_MAX = 100000000 /* As in the format's own reader. */
};

static bool is(struct bytes text, const char *word)
{
    return bytes_equal(text, text_bytes(word));
}

/* Empty unless the member is a string. */
static struct bytes text_of(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return (struct bytes){json_is_string(value) ? json_string_value(value) : "",
                          json_string_length(value)};
}

/* Keeps the first two. False unless it is a list of integers from 0. */
static bool read_sizes(const json_t *list, uint64_t values[2])
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0) {
            return false;
        }
        if (i < 2) {
            values[i] = (uint64_t)json_integer_value(item);
        }
    }
    return json_is_array(list);
}

static enum status list_tensors(struct safetensors *file, struct error *err)
{
    for (void *at = json_object_iter(file->header); at != NULL;
         at = json_object_iter_next(file->header, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *entry = json_object_iter_value(at);
        if (strcmp(name, "__metadata__") == 0) {
            file->version = text_of(entry, EXPORT_VERSION_KEY);
            file->description = text_of(entry, EXPORT_DESCRIPTION_KEY);
            continue;
        }
        const json_t *shape = json_object_get(entry, "shape");
        const json_t *offsets = json_object_get(entry, "data_offsets");
        struct tensor tensor = {.name = text_bytes(name),
                                .dtype = text_of(entry, "dtype"),
                                .rank = json_array_size(shape),
                                .shape = {1, 1}};
        if (!read_sizes(shape, tensor.shape) || !read_sizes(offsets, tensor.offsets) ||
            json_array_size(offsets) != 2) {
            return FAIL(err, STATUS_INVALID, "its header is damaged at tensor '%.*s'",
                        QUOTED(tensor.name));
        }
        buffer_append(&file->tensors, &tensor, sizeof tensor);
    }
    return file->tensors.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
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
    char *text = malloc(header_bytes + 1);
    if (text == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = read_at(fd, sizeof header_bytes, text, header_bytes, err);
    json_error_t error;
    /* Writers pad the header, and not all with spaces. */
    if (status == STATUS_OK &&
        (file->header = json_loadb(text, header_bytes, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL,
                                   &error)) == NULL) {
        status = FAIL(err, STATUS_INVALID, "its header is damaged at byte %zu: %s",
                      sizeof header_bytes + (size_t)error.position, error.text);
    }
    free(text);
    return status == STATUS_OK ? list_tensors(file, err) : status;
}

void safetensors_fini(struct safetensors *file)
{
    json_decref(file->header);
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

enum status tensor_read_bits(struct tensor_stream *stream, uint64_t *bits, struct error *err)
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
        TRY(tensor_read_bits(stream, &bits, err));
        double value = value_of(stream->element, bits);
        if (isnan(value) || fabs(value) > FLT_MAX) {
            return FAIL(err, STATUS_INVALID, "it holds a number that is not finite");
        }
        values[i] = (float)value;
    }
    return STATUS_OK;
}
