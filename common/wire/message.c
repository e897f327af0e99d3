#include "common/wire/message.h"

#include <string.h>

#define INTEGER(member) RECORD_FIELD(struct message, member, RECORD_INTEGER)
#define BYTES(member) RECORD_FIELD(struct message, member, RECORD_BYTES)
#define TEXT(member) RECORD_FIELD(struct message, member, RECORD_TEXT)

const struct record_field message_fields[] = {
    INTEGER(type),
    INTEGER(id),
    INTEGER(generation),
    INTEGER(status),
    INTEGER(ending),
    INTEGER(run),
    INTEGER(failure),
    INTEGER(rank),
    INTEGER(trainers),
    INTEGER(workers),
    INTEGER(shard),
    INTEGER(shards),
    INTEGER(token),
    INTEGER(attempt),
    INTEGER(rejoin),
    INTEGER(sync),
    INTEGER(supervised),
    INTEGER(read_only),
    INTEGER(fresh),
    INTEGER(deadline_ms),
    INTEGER(message_bytes_max),
    INTEGER(kind),
    INTEGER(bf16),
    INTEGER(worker),
    INTEGER(sequence),
    INTEGER(steps),
    INTEGER(phase),
    INTEGER(step),
    INTEGER(barrier),
    INTEGER(events),
    INTEGER(wait_ms),
    INTEGER(absent),
    INTEGER(first_absent),
    INTEGER(complete),
    INTEGER(held),
    INTEGER(saving),
    INTEGER(save_wanted),
    INTEGER(saved_step),
    INTEGER(stopping),
    INTEGER(rows),
    INTEGER(bytes),
    INTEGER(save_id),
    INTEGER(hold_step),
    INTEGER(keep),
    INTEGER(offset),
    INTEGER(best_step),
    INTEGER(epochs),
    RECORD_FIELD(struct message, weight, RECORD_FLOAT),
    RECORD_FIELD(struct message, weight_unit, RECORD_FLOAT),
    BYTES(schema),
    BYTES(settings),
    BYTES(marks),
    BYTES(round),
    BYTES(taken),
    BYTES(manifest),
    BYTES(list),
    BYTES(late),
    TEXT(name),
    TEXT(host),
    TEXT(dir),
    TEXT(error),
    TEXT(communicator),
    {0},
};

_Static_assert(COUNT_OF(message_fields) <= 64 + 1, "a record has at most 64 fields");

bool message_is_ordered(uint64_t type)
{
    return type == MESSAGE_SEND || type == MESSAGE_BATCH_BARRIER || type == MESSAGE_COMPLETE;
}

bool message_is_for_catalog(uint64_t type)
{
    return type == MESSAGE_LIST || type == MESSAGE_READ_MANIFEST || type == MESSAGE_VERIFY ||
           type == MESSAGE_READ_ROWS || type == MESSAGE_PRUNE;
}

bool message_is_slow(uint64_t type)
{
    return message_is_for_catalog(type) || type == MESSAGE_FINISH || type == MESSAGE_LOAD ||
           type == MESSAGE_SAVE || type == MESSAGE_COMMIT || type == MESSAGE_SWEEP ||
           type == MESSAGE_RETIRE;
}

const char *phase_name(uint64_t phase)
{
    static const char *const names[PHASE_COUNT] = {"new",     "loading",  "loaded",
                                                   "running", "finished", "failed"};
    return phase < PHASE_COUNT ? names[phase] : "unknown";
}

void message_encode(const struct message *message, struct buffer *out)
{
    record_encode(message_fields, message, out);
}

enum status message_decode(struct bytes *input, struct message *message, struct error *err)
{
    *message = (struct message){0};
    TRY(record_decode(message_fields, input, message, err));
    /* A status from a later release is still a failure, and AGAIN never leaves a shard. */
    if (message->status >= STATUS_COUNT || message->status == STATUS_AGAIN) {
        message->status = STATUS_PROTOCOL;
    }
    return STATUS_OK;
}

uint64_t integer_at(struct bytes integers, size_t index)
{
    uint64_t value;
    ASSERT(index < integers.size / sizeof value);
    memcpy(&value, (const uint8_t *)integers.data + index * sizeof value, sizeof value);
    return value;
}
