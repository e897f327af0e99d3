/* The part of a shard that moves rows: prefetches, sends, and the sync step. */
#include "common/shard/shard_private.h"

#include "common/table/eviction.h"
#include "common/table/weight_unit.h"
#include "common/table/writes.h"
#include "common/wire/payload.h"

/* Dividing a sound gradient by a weight this small still cannot overflow. */
#define WEIGHT_MIN 1e-13
#define WEIGHT_MAX 1e18

enum {
    STAGED_BYTES_MAX_LOG2 = 34
};

/* Before each send's payload in a rank's staging buffer. */
struct staged_send {
    uint64_t worker, kind;
    uint64_t payload_bytes;
    double weight, unit;
};

static double unit_of(const struct message *send)
{
    return send->weight_unit == 0 ? 1 : send->weight_unit;
}

enum status shard_prefetch(struct shard *shard, const struct request *request, struct error *err)
{
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    if (status == STATUS_OK) {
        shard->reading++;
        shard->ledger.ranks[request->seat.rank].read_step = shard->ledger.step;
    }
    shard_unlock(shard);
    TRY(status);

    for (size_t t = 0; t < shard->schema.count; t++) {
        table_read(shard->tables[t], (enum table_read)request->message->kind, &request->rows[t]);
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
    const struct message *send = request->message;
    if (send->worker >= shard->job.workers || send->sequence == UINT64_MAX ||
        send->steps > UINT32_MAX) {
        return FAIL(err, STATUS_INVALID, "a send's worker or sequence number is out of range");
    }
    if (shard->job.read_only || (send->kind == WRITE_TRADE && shard->job.sync)) {
        return FAIL(err, STATUS_INVALID, "this job does not take this kind of send");
    }
    if (send->weight != 0 && !(send->weight >= WEIGHT_MIN && send->weight <= WEIGHT_MAX)) {
        return FAIL(err, STATUS_INVALID, "a send's weight must be 0, or from %g to %g", WEIGHT_MIN,
                    WEIGHT_MAX);
    }
    if (!(unit_of(send) >= WEIGHT_UNIT_MIN && unit_of(send) <= WEIGHT_UNIT_MAX)) {
        return FAIL(err, STATUS_INVALID, "a send's weight_unit is out of range");
    }
    return rows_check_sound(&shard->schema, (enum table_write)send->kind, request->rows, err);
}

size_t shard_backlog_bytes(const struct shard *shard)
{
    size_t bytes = 0;
    for (size_t t = 0; t < shard->schema.count && shard->snapshots[t] != NULL; t++) {
        bytes += snapshot_backlog_bytes(shard->snapshots[t]);
    }
    return bytes;
}

static enum status write_rows(struct shard *shard, struct table_update update,
                              const struct rows *rows, double weight, struct error *err)
{
    const struct schema *schema = &shard->schema;
    bool is_sighting = update.kind == WRITE_GRADIENT || update.kind == WRITE_TRADE;
    for (size_t t = 0; t < schema->count && weight > 0; t++) {
        update.scale = (float)(1 / weight);
        update.counts = is_sighting && schema->tables[t].admit_after > 1
                            ? shard->tables[schema_counts_of(schema, t)]
                            : NULL;
        TRY(table_write(shard->tables[t], &update, &rows[t], err));
    }
    return STATUS_OK;
}

/* Comes after a step's writes, so that they see the same rows expired as its reads did. */
static void advance_tables(struct shard *shard, uint64_t step, const struct rows *written)
{
    for (size_t t = 0; t < shard->schema.count; t++) {
        uint64_t counts_for = shard->schema.tables[t].counts_for;
        table_advance(shard->tables[t], step, written[counts_for == 0 ? t : counts_for - 1].count);
    }
}

static enum status stage(struct shard *shard, const struct request *request, struct error *err)
{
    const struct message *send = request->message;
    struct buffer *staged = &shard->staged[request->seat.rank];
    size_t start = staged->size;
    buffer_extend(staged, sizeof(struct staged_send));
    if (start >> STAGED_BYTES_MAX_LOG2 != 0 ||
        !payload_append(send, &shard->schema, request->rows, staged)) {
        return FAIL_NO_MEMORY(err);
    }
    *(struct staged_send *)(staged->data + start) = (struct staged_send){
        send->worker, send->kind, staged->size - start - sizeof(struct staged_send), send->weight,
        unit_of(send)};
    return buffer_extend(staged, round_up(staged->size, sizeof(uint64_t)) - staged->size) == NULL
               ? FAIL_NO_MEMORY(err)
               : STATUS_OK;
}

static bool is_retry(const struct ledger *ledger, const struct request *request)
{
    const struct message *send = request->message;
    return send->kind != WRITE_FIRST && send->kind != WRITE_WHOLE &&
           send->sequence < ledger->accepted[request->seat.rank * ledger->workers + send->worker];
}

/* Needs the lock. Sets `apply` if the caller is to write the rows now. With `refuses_rows`, `err`
 * says why. */
static enum status claim(struct shard *shard, const struct request *request, bool *apply,
                         bool *refuses_rows, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    TRY(shard_admit(shard, request, err));
    bool is_whole = request->message->kind == WRITE_WHOLE;
    bool is_first_value =
        request->message->kind == WRITE_FIRST || (is_whole && ledger->phase == PHASE_LOADED);
    if (is_whole && !is_first_value && !ledger->sync) {
        return FAIL(err, STATUS_INVALID, "this job does not take this kind of send");
    }
    if (ledger->phase != (is_first_value ? PHASE_LOADED : PHASE_RUNNING)) {
        return FAIL(err, STATUS_INVALID, "this kind of send is not taken while the job is %s",
                    phase_name(ledger->phase));
    }
    if (!is_retry(ledger, request)) {
        enum status room = shard_check_memory(shard, request, refuses_rows, err);
        if (!*refuses_rows) {
            TRY(room);
        }
    }
    if (is_first_value) {
        ledger->applying++;
        *apply = true;
        return STATUS_OK;
    }
    if (!ledger->sync && shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX) {
        return STATUS_AGAIN;
    }
    switch (request->message->kind == WRITE_WHOLE
                ? ledger_claim_whole_rows(ledger, request->seat.rank)
                : ledger_claim_send(ledger, request->seat.rank, request->message)) {
    case VERDICT_APPLY:
        *apply = true;
        return STATUS_OK;
    case VERDICT_STAGE:
        if (stage(shard, request, err) != STATUS_OK) {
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
    const struct message *send = request->message;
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
    reply->message.step = update.step;
    if (!apply) {
        return status;
    }

    status = write_rows(shard, update, request->rows, send->weight, err);
    advance_tables(shard, update.step, request->rows);

    shard_lock(shard);
    if (status != STATUS_OK) {
        /* Half of it is in the tables, so they must be neither trained on nor saved. */
        ledger_fail(&shard->ledger, status, err->message);
    }
    ledger_end_apply(&shard->ledger);
    shard_unlock(shard);
    return status == STATUS_OK && refuses_rows ? STATUS_NO_MEMORY : status;
}

/* The step is summed in the largest unit among its gradients, so that none of them grows. */
static double step_unit(const struct shard *shard)
{
    double unit = 0;
    for (size_t rank = 0; rank < shard->job.trainers; rank++) {
        for (size_t at = 0; at < shard->staged[rank].size;) {
            const struct staged_send *send = (const void *)(shard->staged[rank].data + at);
            at += sizeof *send + round_up(send->payload_bytes, sizeof(uint64_t));
            if (send->kind != WRITE_WHOLE && send->weight > 0) {
                unit = MAX_OF(unit, send->unit);
            }
        }
    }
    return unit;
}

/* Adds one worker's staged gradients to the sums, in the order in which it made them. Whole rows go
 * straight into the tables. */
static enum status sum_worker(struct shard *shard, const struct buffer *staged, size_t worker,
                              uint64_t step, double unit, double *weight, struct error *err)
{
    static const struct message gradient = {.type = MESSAGE_SEND, .kind = WRITE_GRADIENT};
    static const struct message whole = {.type = MESSAGE_SEND, .kind = WRITE_WHOLE};
    for (size_t at = 0; at < staged->size;) {
        const struct staged_send *send = (const struct staged_send *)(staged->data + at);
        at += sizeof *send + round_up(send->payload_bytes, sizeof(uint64_t));
        if (send->worker != worker || send->weight == 0) {
            continue;
        }
        struct rows rows[TABLES_MAX];
        TRY(payload_parse(send->kind == WRITE_WHOLE ? &whole : &gradient, &shard->schema,
                          (struct bytes){send + 1, send->payload_bytes}, rows, err));
        if (send->kind == WRITE_WHOLE) {
            TRY(write_rows(shard, (struct table_update){.kind = WRITE_WHOLE, .step = step}, rows, 1,
                           err));
            continue;
        }
        for (size_t t = 0; t < shard->schema.count; t++) {
            weight_unit_convert(rows[t].values, rows[t].count * shard->sums[t].width, send->unit,
                                unit);
            TRY(merge_add(&shard->sums[t], &rows[t], err));
        }
        *weight += send->weight * (send->unit / unit);
    }
    return STATUS_OK;
}

/* The order of the sum is by rank, then by worker, whatever the order of arrival. */
static enum status apply_step(struct shard *shard, uint64_t step, struct error *err)
{
    for (size_t t = 0; t < shard->schema.count; t++) {
        merge_reset(&shard->sums[t], shard->schema.tables[t].dim);
    }
    double unit = step_unit(shard);
    double weight = 0;
    for (size_t rank = 0; rank < shard->job.trainers; rank++) {
        for (size_t worker = 0; worker < shard->job.workers; worker++) {
            TRY(sum_worker(shard, &shard->staged[rank], worker, step, unit, &weight, err));
        }
        buffer_clear(&shard->staged[rank]);
    }
    struct rows sums[TABLES_MAX] = {0};
    for (size_t t = 0; t < shard->schema.count; t++) {
        sums[t] = merge_result(&shard->sums[t]);
    }
    TRY(write_rows(shard, (struct table_update){.kind = WRITE_GRADIENT, .step = step}, sums, weight,
                   err));
    advance_tables(shard, step, sums);
    return STATUS_OK;
}

void shard_advance(struct shard *shard)
{
    struct ledger *ledger = &shard->ledger;
    if (shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX || !ledger_claim_step(ledger)) {
        return;
    }
    uint64_t generation = ledger->generation;
    uint64_t step = ledger->step + 1;
    /* Every rank is at its barrier or complete, so nothing is staged while the lock is free. */
    monitor_unlock(&shard->monitor);
    struct error err;
    enum status status = apply_step(shard, step, &err);
    shard_lock(shard);
    if (status != STATUS_OK) {
        ledger_fail(ledger, status, err.message);
    }
    shard->staged_bytes = 0;
    ledger_end_step(ledger, generation);
}
