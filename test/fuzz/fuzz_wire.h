/* fuzz_wire.h: the targets, and what they share: draws, damage and verdicts. */
#pragma once

#include "common/wire/message.h"

uint64_t draw(uint64_t bound);
bool one_in(uint64_t odds);
/* Aborts unless it holds, naming the seed. */
void require(bool holds, const char *what);

/* A number near `old`, near a limit, or the bits of an awkward double. */
uint64_t awkward_integer(uint64_t old);
void damage_bytes(struct buffer *bytes);
/* Changes one field, of those that its type has. Bytes that it changes move to `storage`. */
void damage_field(struct message *message, struct buffer *storage);

/* Each runs one case in the working directory, and adds to the counts of what was accepted. */
void fuzz_frames(uint64_t *accepted);
void fuzz_tls(uint64_t *accepted);
void fuzz_requests(uint64_t accepted[MESSAGE_TYPE_COUNT]);
