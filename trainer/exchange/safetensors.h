/* safetensors.h: reads the header of a safetensors file, and its tensors as streams. A wrong file
 * is STATUS_INVALID; the message does not name it. One thread at a time. */
#pragma once

#include "common/base/json.h"

/* The texts point into the header. */
struct tensor {
    struct bytes name, dtype;
    size_t rank;
    uint64_t shape[2]; /* The first two, or 1. */
    uint64_t offsets[2];
};

struct safetensors {
    int fd; /* The caller's. */
    uint64_t data_start, data_bytes;
    json_t *header;
    struct buffer tensors;             /* Of struct tensor. */
    struct bytes version, description; /* Empty unless sherd exported it. */
};

/* safetensors_fini is safe after a failure too. */
MUST_USE enum status safetensors_init(struct safetensors *file, int fd, uint64_t size,
                                      struct error *err);
void safetensors_fini(struct safetensors *file);
/* NULL if there is none of that name. */
const struct tensor *safetensors_find(const struct safetensors *file, const char *name);

struct tensor_stream {
    int fd;
    enum element {
        ELEMENT_F16,
        ELEMENT_BF16,
        ELEMENT_F32,
        ELEMENT_F64,
        ELEMENT_I64
    } element;
    size_t element_bytes;
    uint64_t offset, end;
    uint8_t chunk[1 << 14];
    size_t used, filled;
};

/* For a vector or a matrix, of floats or else of ids. Read no more elements than it has. */
MUST_USE enum status tensor_open(struct tensor_stream *stream, const struct safetensors *file,
                                 const struct tensor *tensor, bool holds_ids, struct error *err);
/* The next element's bytes, as the low ones of `*bits`. */
MUST_USE enum status tensor_read_bits(struct tensor_stream *stream, uint64_t *bits,
                                      struct error *err);
/* Refuses what is not finite. */
MUST_USE enum status tensor_read_floats(struct tensor_stream *stream, float *values, size_t count,
                                        struct error *err);
