/* record.h: a C struct as a flat msgpack map, by a table of its fields. A field that is zero or
 * empty is left out, and an unknown key is skipped, so fields can be added without breaking old
 * readers. Message headers, schemas and manifests are records. Any thread. */
#pragma once

#include "common/base/memory.h"

enum record_type {
    RECORD_INTEGER, /* uint64_t */
    RECORD_FLOAT,   /* double */
    RECORD_TEXT,    /* char[N], with a NUL */
    RECORD_BYTES,   /* struct bytes; once decoded, it points into the input, unaligned */
};

/* A table of at most 64 of these ends with {0}. The member's name is its key. */
struct record_field {
    const char *key;
    size_t key_bytes;
    enum record_type type;
    size_t offset, size;
};

#define RECORD_FIELD_AS(key, owner, member, kind)                                                  \
    {                                                                                              \
        (key), sizeof(key) - 1, (kind), offsetof(owner, member), sizeof(((owner *)0)->member)      \
    }
#define RECORD_FIELD(owner, member, kind) RECORD_FIELD_AS(#member, owner, member, kind)

void record_encode(const struct record_field *fields, const void *record, struct buffer *out);

/* Reads one record into `record`, which the caller has zeroed, and moves `input` past it.
 * Allocates nothing, whatever the input claims. A failure is STATUS_PROTOCOL. */
MUST_USE enum status record_decode(const struct record_field *fields, struct bytes *input,
                                   void *record, struct error *err);
