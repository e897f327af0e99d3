#include "common/shard/ownership.h"

#include "common/shard/ledger_ranks.h"

enum status ownership_init(struct ownership *ownership, const struct join_request *join,
                           struct error *err)
{
    *ownership = (struct ownership){.replicas = join->replicas, .slot = join->shard};
    if (join->replicas > REPLICAS_MAX ||
        (join->replicas > 0 && !(join->sync && join->supervised))) {
        return FAIL(err, STATUS_INVALID, "a job has up to %d replicas, and only in sync mode",
                    REPLICAS_MAX);
    }
    for (size_t p = 0; p < PARTITION_COUNT && join->replicas == 0; p++) {
        if (shard_of_partition(p, join->shards) == join->shard) {
            partition_set_add(&ownership->owned, p);
        }
    }
    ownership->owned_first = ownership->owned;
    return STATUS_OK;
}

void ownership_fini(struct ownership *ownership)
{
    buffer_fini(&ownership->encoded);
    buffer_fini(&ownership->wanted);
}

/* The job has gone on without these rows, so they must never be served or saved again. */
static void disown_rows(struct ownership *ownership, struct ledger *ledger)
{
    ownership->owned = ownership->owned_first = (struct partition_set){0};
    ownership->member_since = 0;
    ownership->has_surplus = true;
    if (ledger->phase < PHASE_FINISHED) {
        ledger->phase = PHASE_NEW;
        ledger->generation = ledger->step = ledger->saved_step = 0;
        ledger->cutting = ledger->saving = false;
        ledger_announce(ledger);
    }
}

void ownership_join(struct ownership *ownership, struct ledger *ledger,
                    const struct join_request *join)
{
    if (ownership->member_since != 0 && ownership->member_since < join->dropped_in) {
        disown_rows(ownership, ledger);
        ownership->version = ownership->layout = ownership->gate = 0;
        ownership->intake = (struct intake){0};
        buffer_clear(&ownership->encoded);
    }
}

static void take_partitions(struct ownership *ownership, struct ledger *ledger,
                            const struct placement *placement, size_t slot)
{
    struct partition_set owned = placement_partitions(placement, slot, false);
    struct partition_set gained = partition_set_less(owned, &ownership->owned);
    struct partition_set copied = ownership->intake.partitions;
    if (!partition_set_is_within(gained, ownership->intake.is_exact ? &copied
                                                                    : &(struct partition_set){0})) {
        ledger_spoil(ledger); /* It is placed anew, for a load. */
    }
    ownership->has_surplus |= !partition_set_is_within(ownership->owned, &owned) ||
                              !partition_set_is_within(copied, &owned);
    ownership->owned = owned;
    ownership->owned_first = placement_partitions(placement, slot, true);
    if (ownership->member_since == 0) {
        ownership->member_since = placement->version;
    }
}

static enum status store(struct ownership *ownership, struct ledger *ledger,
                         const struct place_request *place, struct error *err)
{
    struct placement placement;
    TRY(placement_decode(place->placement, &placement, err));
    if (placement.version != place->version || place->slot >= placement.slots) {
        return FAIL(err, STATUS_PROTOCOL, "a placement does not fit its request");
    }
    if (!buffer_reserve(&ownership->encoded, place->placement.size)) {
        return FAIL_NO_MEMORY(err);
    }
    buffer_clear(&ownership->encoded);
    buffer_append(&ownership->encoded, place->placement.data, place->placement.size);
    size_t slot = ownership->slot = place->slot;
    if (placement_has_role(&placement, slot, ROLE_MEMBER)) {
        take_partitions(ownership, ledger, &placement, slot);
    } else if (ownership->member_since != 0 || ownership->intake.has_begun) {
        disown_rows(ownership, ledger);
    }
    bool is_gone[SERVERS_MAX] = {0};
    is_gone[slot] = true;
    ownership->is_spare = placement_survives(&placement, is_gone);
    ownership->has_left = !placement_has_role(&placement, slot, ROLE_WANTED | ROLE_MEMBER) &&
                          placement.resize_state != RESIZE_SAVING;
    size_t members = placement_count(&placement, ROLE_MEMBER);
    ownership->changes += members != ownership->members || placement.layout != ownership->layout;
    ownership->members = members;
    ownership->version = placement.version;
    ownership->layout = placement.layout;
    ownership->is_confirmed = false;
    ownership->intake = (struct intake){0};
    return STATUS_OK;
}

static bool has_begun_step(const struct ledger *ledger)
{
    bool has_begun = false;
    for (size_t rank = 0; rank < ledger->trainers; rank++) {
        has_begun |= ledger->ranks[rank].staged || ledger->ranks[rank].barrier > ledger->step;
    }
    return has_begun;
}

static void take_orders(struct ownership *ownership, struct ledger *ledger,
                        const struct place_request *place)
{
    ledger->changed |= !ownership->is_confirmed && place->is_confirmed;
    ownership->is_confirmed |= place->is_confirmed != 0;
    ownership->moving = place->moving;
    if (place->gate != GATE_AT_NEXT_STEP) {
        ownership->gate = place->gate;
    } else if (ownership->gate == 0) {
        ownership->gate = ledger->step + (has_begun_step(ledger) ? 2 : 1);
    }
}

enum status ownership_place(struct ownership *ownership, struct ledger *ledger,
                            const struct place_request *place, struct place_report *report,
                            struct error *err)
{
    if (ownership->replicas == 0) {
        return FAIL(err, STATUS_PROTOCOL, "this job has no placement");
    }
    bool has_restarted = place->is_update && ownership->version == 0;
    if (place->version > ownership->version && place->placement.size > 0 && !has_restarted) {
        TRY(store(ownership, ledger, place, err));
    }
    if (place->version == ownership->version && !place->only_asks) {
        take_orders(ownership, ledger, place);
    }
    *report = (struct place_report){.round = place->round,
                                    .version = ownership->version,
                                    .phase = ledger->phase,
                                    .generation = ledger->generation,
                                    .step = ledger->step,
                                    .gate = ownership->gate,
                                    .is_sealed = ownership_is_sealed(ownership, ledger),
                                    .has_surplus = ownership->has_surplus,
                                    .is_stopping = ownership->is_stopping || ledger->stopping,
                                    .is_leaving = ownership->is_leaving && !ledger->stopping,
                                    .resize = ownership->resize};
    for (size_t rank = 0; rank < ledger->trainers; rank++) {
        report->absent += !(ledger_flags_of(ledger, rank) & RANK_PRESENT);
    }
    if (ownership->version > place->version) {
        report->placement = buffer_bytes(&ownership->encoded);
    }
    if (ownership->resize > place->resize) {
        report->wanted = buffer_bytes(&ownership->wanted);
    }
    return STATUS_OK;
}

enum status ownership_begin_pass(struct ownership *ownership, const struct pull_request *pull,
                                 struct placement *stored, struct error *err)
{
    /* A first pass that comes after the last is one that a dead connection had held. */
    if (pull->version == 0 || pull->version != ownership->version || ownership->has_surplus ||
        ownership->intake.is_exact > (pull->is_last != 0) ||
        !(pull->is_first || ownership->intake.has_begun)) {
        return FAIL(err, STATUS_MOVED, "the move was called off");
    }
    if (pull->is_first) {
        TRY(placement_decode(pull->target, stored, err));
        struct partition_set wanted = placement_partitions(stored, ownership->slot, false);
        ownership->intake = (struct intake){
            .has_begun = true, .partitions = partition_set_less(wanted, &ownership->owned)};
    }
    return placement_decode(buffer_bytes(&ownership->encoded), stored, err);
}

void ownership_note_load(struct ownership *ownership)
{
    ownership->intake = (struct intake){0};
    ownership->has_surplus = false;
}

bool ownership_is_out(const struct ownership *ownership)
{
    return ownership->version != 0 && ownership->member_since == 0;
}

bool ownership_is_sealed(const struct ownership *ownership, const struct ledger *ledger)
{
    return ownership->gate != 0 && ledger->phase == PHASE_RUNNING &&
           ledger->step + 1 >= ownership->gate;
}

static bool passes_gate(const struct ledger *ledger, const struct message *request)
{
    switch (request->type) {
    case MESSAGE_STATE:
    case MESSAGE_READ_ROUND:
    case MESSAGE_PREFETCH:
    case MESSAGE_LOAD:
        return true;
    case MESSAGE_BATCH_BARRIER:
    case MESSAGE_FETCH_BARRIER:
        return request->barrier.step < ledger->step;
    default:
        return false;
    }
}

enum status ownership_admit(const struct ownership *ownership, const struct ledger *ledger,
                            const struct message *request, struct error *err)
{
    if (ownership->replicas == 0 || message_has(request->type, ANY_PLACEMENT)) {
        return STATUS_OK;
    }
    if (ownership_is_out(ownership)) {
        return FAIL(err, STATUS_MOVED, "it holds none of the job's partitions");
    }
    /* With one replica nobody can stand in for a restarted server, so it says what it is. */
    bool tells_of_restart = ownership->version == 0 && ownership->replicas == 1;
    if ((tells_of_restart && request->type != MESSAGE_LOAD) ||
        (request->type == MESSAGE_STATE &&
         (request->layout == 0 || ledger->phase == PHASE_FINISHED))) {
        return STATUS_OK;
    }
    if (request->layout != ownership->layout || ownership->version == 0) {
        return FAIL(err, STATUS_MOVED, "the job's partitions have moved");
    }
    if (ownership_is_sealed(ownership, ledger) && !passes_gate(ledger, request)) {
        return FAIL(err, STATUS_MOVED, "the job's partitions are moving");
    }
    return STATUS_OK;
}
