#include "common/shard/updates.h"

#include "common/table/weight_unit.h"

#include "common/shard/admission.h"
#include "common/shard/memory_limit.h"
#include "common/shard/sync_step.h"

/* Dividing a sound gradient by a weight this small still cannot overflow. */
#define WEIGHT_MIN 1e-13
#define WEIGHT_MAX 1e18

enum status shard_prefetch(struct shard *shard, const struct request *request, struct error *err)
{
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    bool is_early = shard->ledger.step < request->message->prefetch.step;
    if (status == STATUS_OK && (shard->ownership.is_shedding || is_early)) {
        status = STATUS_AGAIN;
    }
    if (status == STATUS_OK) {
        shard->reading++;
        shard->ledger.ranks[request->seat.rank].read_step = shard->ledger.step;
    }
    shard_unlock(shard);
    TRY(status);

    for (size_t t = 0; t < shard->schema.count; t++) {
        table_read(shard->tables[t], (enum table_read)request->message->prefetch.kind,
                   &request->rows[t]);
    }

    shard_lock(shard);
    shard_end_reading(shard);
    shard_unlock(shard);
    return STATUS_OK;
}

/* A send is taken whole or not at all, so everything about it is checked first. */
static enum status check_send(const struct shard *shard, const struct request *request,
                              struct error *err)
{
    const struct send_request *send = &request->message->send;
    if (send->worker >= shard->job.workers || send->sequence == UINT64_MAX ||
        send->steps > UINT32_MAX || send->leaf > UINT32_MAX) {
        return FAIL(err, STATUS_INVALID, "a send's worker or sequence number is out of range");
    }
    if (shard->job.read_only || (send->kind == WRITE_TRADE && shard->job.sync)) {
        return FAIL(err, STATUS_INVALID, "this job does not take this kind of send");
    }
    if (send->weight != 0 && !(send->weight >= WEIGHT_MIN && send->weight <= WEIGHT_MAX)) {
        return FAIL(err, STATUS_INVALID, "a send's weight must be 0, or from %g to %g", WEIGHT_MIN,
                    WEIGHT_MAX);
    }
    if (send->weight_unit != 0 &&
        !(send->weight_unit >= WEIGHT_UNIT_MIN && send->weight_unit <= WEIGHT_UNIT_MAX)) {
        return FAIL(err, STATUS_INVALID, "a send's weight_unit is out of range");
    }
    if (send->own_parts > 0) {
        return STATUS_OK;
    }
    return rows_check_sound(&shard->schema, (enum table_write)send->kind, request->rows, err);
}

static bool is_retry(const struct ledger *ledger, const struct request *request)
{
    const struct send_request *send = &request->message->send;
    return send->kind != WRITE_FIRST && send->kind != WRITE_WHOLE &&
           send->sequence < ledger->accepted[request->seat.rank * ledger->workers + send->worker];
}

/* The one trainer's send is the whole step, so it is also its barrier, and need not be staged. */
static enum status claim_step(struct shard *shard, const struct send_request *send)
{
    struct ledger *ledger = &shard->ledger;
    if (!ledger_may_step(ledger) || shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX) {
        return STATUS_AGAIN;
    }
    enum verdict verdict = ledger_claim_send(ledger, 0, send);
    bool has_changed = ledger->changed;
    (void)ledger_batch_barrier(ledger, 0, ledger->step);
    ledger->changed = has_changed; /* No other rank waits for it. */
    bool is_claimed = sync_step_claim(shard, send->own_parts, send->weight);
    ASSERT(verdict == VERDICT_STAGE && is_claimed);
    return STATUS_OK;
}

/* Needs the lock. Sets `apply` if the caller is to write the rows now. With `refuses_rows`, `err`
 * says why. */
static enum status claim(struct shard *shard, const struct request *request, bool *apply,
                         bool *refuses_rows, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    TRY(shard_admit(shard, request, err));
    if (shard->ownership.is_shedding) {
        return STATUS_AGAIN;
    }
    const struct send_request *send = &request->message->send;
    bool is_whole = send->kind == WRITE_WHOLE;
    bool is_first_value = send->kind == WRITE_FIRST || (is_whole && ledger->phase == PHASE_LOADED);
    if (is_whole && !is_first_value && !ledger->sync) {
        return FAIL(err, STATUS_INVALID, "this job does not take this kind of send");
    }
    if (ledger->phase != (is_first_value ? PHASE_LOADED : PHASE_RUNNING)) {
        return FAIL(err, STATUS_INVALID, "this kind of send is not taken while the job is %s",
                    phase_name(ledger->phase));
    }
    if (!is_retry(ledger, request)) {
        enum status fits = shard_check_memory(shard, request, refuses_rows, err);
        if (!*refuses_rows) {
            TRY(fits);
        }
    }
    if (is_first_value) {
        ledger->applying++;
        *apply = true;
        return STATUS_OK;
    }
    if (send->own_parts > 0) {
        return claim_step(shard, send);
    }
    if (!ledger->sync && shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX) {
        return STATUS_AGAIN;
    }
    switch (is_whole ? ledger_claim_whole_rows(ledger, request->seat.rank)
                     : ledger_claim_send(ledger, request->seat.rank, send)) {
    case VERDICT_APPLY:
        *apply = true;
        return STATUS_OK;
    case VERDICT_STAGE:
        if (sync_step_stage(shard, request, err) != STATUS_OK) {
            ledger_fail(ledger, STATUS_NO_MEMORY, err->message);
            return STATUS_NO_MEMORY;
        }
        shard_note_staged(shard, request->rows);
        return STATUS_OK;
    case VERDICT_DUPLICATE:
        return STATUS_OK;
    case VERDICT_WAIT:
        return STATUS_AGAIN;
    default:
        return FAIL(err, STATUS_INVALID, "a trainer cannot send after it has completed");
    }
}

enum status shard_send(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err)
{
    const struct send_request *send = &request->message->send;
    TRY(check_send(shard, request, err));
    bool apply = false;
    bool refuses_rows = false;
    shard_lock(shard);
    enum status status = claim(shard, request, &apply, &refuses_rows, err);
    struct table_update update = {.kind = (enum table_write)send->kind,
                                  .step = shard->ledger.step,
                                  .refuses_rows = refuses_rows,
                                  .read_step = shard->ledger.ranks[request->seat.rank].read_step};
    shard_unlock(shard);
    reply->message.step_reply.step = update.step;
    if (!apply) {
        return status;
    }

    status = shard_write_rows(shard, update, request->rows, NULL, send->weight, err);
    shard_advance_tables(shard, update.step, request->rows);

    shard_lock(shard);
    if (status != STATUS_OK) {
        /* Half of it is in the tables, so they must be neither trained on nor saved. */
        ledger_fail(&shard->ledger, status, err->message);
    }
    ledger_end_apply(&shard->ledger);
    shard_unlock(shard);
    return status == STATUS_OK && refuses_rows ? STATUS_NO_MEMORY : status;
}
