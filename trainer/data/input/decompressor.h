/* decompressor.h: the bytes of one source, unpacked if they are gzip or zstd. One thread at a time.
 */
#pragma once

#include "trainer/data/input/source.h"

struct input;

MUST_USE enum status input_open(const struct source_name *name, struct input **out,
                                struct error *err);
void input_close(struct input *input);

/* Gives fewer than `capacity` bytes only at the end. Damaged packing is STATUS_INVALID. */
MUST_USE enum status input_read(struct input *input, char *data, size_t capacity, size_t *size,
                                struct error *err);

/* Whether the bytes are those of a local file, as they are stored. */
bool input_is_plain_file(const struct input *input);
/* About how many of the source's bytes lie behind what was read, less the last `unused` bytes. */
double input_position(const struct input *input, size_t unused);
