#include "common/shard/placement_requests.h"

#include "common/base/clock.h"

enum status shard_place(struct shard *shard, const struct place_request *place, struct reply *reply,
                        struct error *err)
{
    struct place_report *report = &reply->message.place_reply;
    TRY(ownership_place(&shard->ownership, &shard->ledger, place, report, err));
    /* Its lock in the directory goes by this number, which a trainer may have had from its list. */
    if (shard->job.shard != shard->ownership.slot) {
        shard->job.shard = shard->ownership.slot;
    }
    for (size_t t = 0; t < shard->schema.count && shard->tables[t] != NULL; t++) {
        report->bytes += table_bytes(shard->tables[t]);
    }
    return reply_keep(reply, &report->placement, &report->wanted, err);
}

static enum status tell(const struct shard *shard, struct reply *reply, struct error *err)
{
    const struct ledger *ledger = &shard->ledger;
    struct found_job *found = &reply->message.found;
    uint64_t now_ms = clock_ms();
    found->placement = buffer_bytes(&shard->ownership.encoded);
    found->slot = shard->ownership.slot;
    found->moving = shard->ownership.moving;
    found->phase = ledger->phase;
    found->step = ledger->step;
    found->saved_step = ledger->saved_step;
    for (size_t rank = 0; rank < ledger->trainers; rank++) {
        bool is_there = rank_presence(&ledger->ranks[rank], now_ms, now_ms) != PRESENCE_GONE;
        found->trainers += is_there;
        found->has_leader |= is_there && rank == 0;
    }
    return reply_keep(reply, &found->placement, NULL, err);
}

enum status shard_await_placement(struct shard *shard, uint64_t version, struct reply *reply,
                                  struct error *err)
{
    const struct ownership *ownership = &shard->ownership;
    return ownership->version > version && ownership->is_confirmed ? tell(shard, reply, err)
                                                                   : STATUS_AGAIN;
}

enum status shard_find(struct shard *shard, const struct find_request *find, struct reply *reply,
                       struct error *err)
{
    struct ownership *ownership = &shard->ownership;
    if (shard->ledger.phase >= PHASE_FINISHED) {
        reply->message.found.phase = shard->ledger.phase;
        return STATUS_OK;
    }
    if (find->resize > ownership->resize) {
        if (find->wanted.size > ADDRESSES_BYTES_MAX) {
            return FAIL(err, STATUS_INVALID, "the addresses are over %d bytes long together",
                        ADDRESSES_BYTES_MAX);
        }
        if (!buffer_reserve(&ownership->wanted, find->wanted.size)) {
            return FAIL_NO_MEMORY(err);
        }
        buffer_clear(&ownership->wanted);
        buffer_append(&ownership->wanted, find->wanted.data, find->wanted.size);
        ownership->resize = find->resize;
    }
    return tell(shard, reply, err);
}
