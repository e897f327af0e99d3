/* protobuf.h: writes Protocol Buffers fields. A nested message is built in a buffer of its own,
 * and then added as bytes. Any thread. */
#pragma once

#include "common/base/memory.h"

void protobuf_integer(struct buffer *out, unsigned field, uint64_t value);
void protobuf_float(struct buffer *out, unsigned field, float value);
void protobuf_double(struct buffer *out, unsigned field, double value);
void protobuf_bytes(struct buffer *out, unsigned field, struct bytes value);
void protobuf_text(struct buffer *out, unsigned field, const char *text);
/* Adds `message`, passes on its failure if it has one, and releases it. */
void protobuf_message(struct buffer *out, unsigned field, struct buffer *message);
