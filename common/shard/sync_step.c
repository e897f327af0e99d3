#include "common/shard/sync_step.h"

#include "common/table/weight_unit.h"
#include "common/wire/payload.h"

enum {
    STAGED_BYTES_MAX_LOG2 = 34
};

/* Before each send's payload in a rank's staging buffer. */
struct staged_send {
    uint64_t worker, kind;
    uint64_t payload_bytes;
    double weight, unit;
};

enum status sync_step_stage(struct shard *shard, const struct request *request, struct error *err)
{
    const struct send_request *send = &request->message->send;
    struct buffer *staged = &shard->staged[request->seat.rank];
    size_t start = staged->size;
    buffer_extend(staged, sizeof(struct staged_send));
    if (start >> STAGED_BYTES_MAX_LOG2 != 0 ||
        !payload_append(request->message, &shard->schema, request->rows, staged)) {
        return FAIL_NO_MEMORY(err);
    }
    *(struct staged_send *)(staged->data + start) = (struct staged_send){
        send->worker, send->kind, staged->size - start - sizeof(struct staged_send), send->weight,
        send->weight_unit == 0 ? 1 : send->weight_unit};
    return buffer_extend(staged, round_up(staged->size, sizeof(uint64_t)) - staged->size) == NULL
               ? FAIL_NO_MEMORY(err)
               : STATUS_OK;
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
    static const struct message gradient = {.type = MESSAGE_SEND, .send.kind = WRITE_GRADIENT};
    static const struct message whole = {.type = MESSAGE_SEND, .send.kind = WRITE_WHOLE};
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
            TRY(shard_write_rows(shard, (struct table_update){.kind = WRITE_WHOLE, .step = step},
                                 rows, 1, err));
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
    TRY(shard_write_rows(shard, (struct table_update){.kind = WRITE_GRADIENT, .step = step}, sums,
                         weight, err));
    shard_advance_tables(shard, step, sums);
    return STATUS_OK;
}

void sync_step_apply_if_due(struct shard *shard)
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
