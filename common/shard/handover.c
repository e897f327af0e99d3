#include "common/shard/handover.h"

#include "common/base/clock.h"

struct handover {
    uint64_t generation, old_generation, step, run, fresh, epochs;
    uint64_t hold_step, wanted_step, wanted_for, cut_step, saved_step, saved_at_us;
    struct bytes marks;
    struct bytes complete; /* A byte for each rank. */
    struct bytes members;  /* Likewise, as rank flags. */
    struct bytes round, taken, checksums;
};

#define INTEGER(member) RECORD_FIELD(struct handover, member, RECORD_INTEGER)
#define BYTES(member) RECORD_FIELD(struct handover, member, RECORD_BYTES)

static const struct record_field fields[] = {INTEGER(generation),
                                             INTEGER(old_generation),
                                             INTEGER(step),
                                             INTEGER(run),
                                             INTEGER(fresh),
                                             INTEGER(epochs),
                                             INTEGER(hold_step),
                                             INTEGER(wanted_step),
                                             INTEGER(wanted_for),
                                             INTEGER(cut_step),
                                             INTEGER(saved_step),
                                             INTEGER(saved_at_us),
                                             BYTES(marks),
                                             BYTES(complete),
                                             BYTES(members),
                                             BYTES(round),
                                             BYTES(taken),
                                             BYTES(checksums),
                                             {0}};

static size_t marks_bytes(const struct ledger *ledger)
{
    return ledger->trainers * ledger->workers * sizeof *ledger->marks;
}

void handover_write(const struct shard *shard, struct buffer *out)
{
    const struct ledger *ledger = &shard->ledger;
    struct buffer complete = {0};
    struct buffer members = {0};
    for (size_t rank = 0; rank < ledger->trainers; rank++) {
        buffer_append(&complete, &(uint8_t){ledger->ranks[rank].complete}, 1);
        buffer_append(&members, &(uint8_t){ledger->ranks[rank].is_member ? RANK_MEMBER : 0}, 1);
    }
    struct handover handover = {.generation = ledger->generation,
                                .old_generation = ledger->old_generation,
                                .step = ledger->step,
                                .run = ledger->run_id,
                                .fresh = ledger->run_fresh,
                                .epochs = ledger->epochs,
                                .hold_step = ledger->hold_step,
                                .wanted_step = ledger->wanted_step,
                                .wanted_for = ledger->wanted_for,
                                .cut_step = ledger->cut_step,
                                .saved_step = ledger->saved_step,
                                .saved_at_us = shard->saved_at_us,
                                .marks = {ledger->marks, marks_bytes(ledger)},
                                .complete = buffer_bytes(&complete),
                                .members = buffer_bytes(&members),
                                .round = buffer_bytes(&shard->round),
                                .taken = buffer_bytes(&shard->taken),
                                .checksums = buffer_bytes(&shard->checksums)};
    record_encode(fields, &handover, out);
    out->failed |= complete.failed || members.failed;
    buffer_fini(&complete);
    buffer_fini(&members);
}

static bool keep(struct buffer *buffer, struct bytes bytes)
{
    buffer_clear(buffer);
    buffer_append(buffer, bytes.data, bytes.size);
    return !buffer->failed;
}

enum status handover_read(struct shard *shard, struct bytes input, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    struct handover handover = {0};
    TRY(record_decode(fields, &input, &handover, err));
    if (handover.marks.size != marks_bytes(ledger) || handover.complete.size != ledger->trainers ||
        handover.wanted_for >= STATUS_COUNT) {
        return FAIL(err, STATUS_PROTOCOL, "another server's ledger does not fit the job");
    }
    if (!keep(&shard->round, handover.round) || !keep(&shard->taken, handover.taken) ||
        !keep(&shard->checksums, handover.checksums)) {
        return FAIL_NO_MEMORY(err);
    }
    if (ledger->is_elastic) {
        TRY(ledger_set_members(ledger, handover.members, err));
    }
    ledger->generation = 0;
    TRY(ledger_begin_load(ledger, handover.generation, clock_ms(), err));
    ledger_end_load(ledger, handover.step, handover.marks);
    ledger_open(ledger, handover.epochs);
    ledger->old_generation = handover.old_generation;
    ledger->run_id = handover.run;
    ledger->run_fresh = handover.fresh;
    ledger->hold_step = handover.hold_step;
    ledger->wanted_step = handover.wanted_step;
    ledger->wanted_for = (enum status)handover.wanted_for;
    ledger->cut_step = handover.cut_step;
    ledger->saved_step = handover.saved_step;
    shard->saved_at_us = handover.saved_at_us;
    for (size_t rank = 0; rank < ledger->trainers; rank++) {
        ledger->ranks[rank].complete = ((const uint8_t *)handover.complete.data)[rank] != 0;
    }
    return STATUS_OK;
}
