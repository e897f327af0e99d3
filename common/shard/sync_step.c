#include "common/shard/sync_step.h"

#include "common/table/weight_unit.h"
#include "common/wire/payload.h"

enum {
    STAGED_BYTES_MAX_LOG2 = 34,
    /* Fewer rows than this take less time than waking a thread for them. */
    PART_ROWS_MIN = 1024
};

/* Before each send's payload in a rank's staging buffer. */
struct staged_send {
    uint64_t worker, leaf, kind;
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
    *(struct staged_send *)(staged->data + start) =
        (struct staged_send){send->worker, send->leaf,
                             send->kind,   staged->size - start - sizeof(struct staged_send),
                             send->weight, send->weight_unit == 0 ? 1 : send->weight_unit};
    return buffer_extend(staged, round_up(staged->size, sizeof(uint64_t)) - staged->size) == NULL
               ? FAIL_NO_MEMORY(err)
               : STATUS_OK;
}

void sync_step_discard(struct shard *shard)
{
    for (size_t rank = 0; rank < shard->ledger.trainers; rank++) {
        buffer_clear(&shard->staged[rank]);
    }
    shard->staged_bytes = 0;
}

/* The step is summed in the largest unit among its gradients, so that none of them grows. */
static double step_unit(const struct shard *shard)
{
    double unit = 0;
    for (size_t rank = 0; rank < shard->ledger.trainers; rank++) {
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

/* One table's rows of one staged send. */
struct listed_send {
    struct rows rows;
    uint32_t leaf;
};

/* Lists one worker's staged gradients, in the order in which it made them. Whole rows go straight
 * into the tables. */
static enum status list_sends(struct shard *shard, const struct buffer *staged, size_t worker,
                              double unit, struct weight_sum *weight, struct error *err)
{
    static const struct message gradient = {.type = MESSAGE_SEND, .send.kind = WRITE_GRADIENT};
    static const struct message whole = {.type = MESSAGE_SEND, .send.kind = WRITE_WHOLE};
    struct applied_step *applied = &shard->applied;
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
            struct table_update update = {.kind = WRITE_WHOLE, .step = applied->step};
            TRY(shard_write_rows(shard, update, rows, NULL, 1, err));
            continue;
        }
        for (size_t t = 0; t < shard->schema.count; t++) {
            weight_unit_convert(rows[t].values, rows[t].count * shard->schema.tables[t].dim,
                                send->unit, unit);
            struct listed_send listed = {rows[t], (uint32_t)send->leaf};
            buffer_append(&applied->sends, &listed, sizeof listed);
        }
        weight_sum_add(weight, (uint32_t)send->leaf, send->weight * (send->unit / unit));
    }
    return applied->sends.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* The order is by rank, then by worker, whatever the order of arrival. */
static enum status list_step(struct shard *shard, struct error *err)
{
    double unit = step_unit(shard);
    struct weight_sum weight = {0};
    buffer_clear(&shard->applied.sends);
    for (size_t rank = 0; rank < shard->ledger.trainers; rank++) {
        for (size_t worker = 0; worker < shard->job.workers && shard->staged[rank].size > 0;
             worker++) {
            TRY(list_sends(shard, &shard->staged[rank], worker, unit, &weight, err));
        }
    }
    shard->applied.weight = weight_sum_total(&weight);
    return STATUS_OK;
}

static size_t count_rows(const struct applied_step *applied, size_t first, size_t stride)
{
    const struct listed_send *sends = (const struct listed_send *)applied->sends.data;
    size_t rows = 0;
    for (size_t i = first; i < applied->sends.size / sizeof *sends; i += stride) {
        rows += sends[i].rows.count;
    }
    return rows;
}

static bool has_lone_send(const struct shard *shard)
{
    return shard->applied.sends.size == shard->schema.count * sizeof(struct listed_send);
}

static enum status sum_part(struct shard *shard, size_t part, struct rows *sums, struct error *err)
{
    const struct applied_step *applied = &shard->applied;
    const struct listed_send *sends = (const struct listed_send *)applied->sends.data;
    size_t tables = shard->schema.count;
    for (size_t t = 0; t < tables; t++) {
        struct tree_sum *sum = &applied->sums[part * tables + t];
        sum->part = part;
        sum->parts = (struct division){applied->task.parts, true};
        if (has_lone_send(shard)) {
            TRY(tree_sum_select(sum, shard->schema.tables[t].dim, &sends[t].rows, &sums[t], err));
            continue;
        }
        TRY(tree_sum_reset(sum, shard->schema.tables[t].dim,
                           count_rows(applied, t, tables) / sum->parts.count, err));
        for (size_t i = t; i < applied->sends.size / sizeof *sends; i += tables) {
            TRY(tree_sum_add(sum, sends[i].leaf, &sends[i].rows, NULL, err));
        }
        TRY(tree_sum_result(sum, &sums[t], err));
    }
    return STATUS_OK;
}

/* Needs the lock, which it lets go of for a while. */
static void end_step(struct shard *shard)
{
    struct applied_step *applied = &shard->applied;
    struct rows written[TABLES_MAX];
    for (size_t t = 0; t < shard->schema.count; t++) {
        written[t].count = applied->written[t];
    }
    shard_unlock(shard);
    shard_advance_tables(shard, applied->step, written);
    shard_lock(shard);
    sync_step_discard(shard);
    uint64_t events = shard->ledger.events;
    ledger_end_step(&shard->ledger, applied->generation);
    shard->ledger.changed = applied->is_awaited || shard->ledger.events != events;
}

/* Half a step in the tables must be neither trained on nor saved, so a failure ends the job. */
static void end_part(struct shard *shard, const struct rows *rows, enum status status,
                     const struct error *cause)
{
    struct applied_step *applied = &shard->applied;
    shard_lock(shard);
    if (status != STATUS_OK) {
        ledger_fail(&shard->ledger, status, cause->message);
    }
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        applied->written[t] += rows[t].count;
    }
    if (applied->parts_left == 1) {
        end_step(shard);
    }
    applied->parts_left--;
    shard_unlock(shard);
}

static enum status write_part(struct shard *shard, const struct rows *rows,
                              uint32_t *const *numbers, bool has_distinct_ids, struct error *err)
{
    struct table_update update = {
        .kind = WRITE_GRADIENT, .step = shard->applied.step, .has_distinct_ids = has_distinct_ids};
    enum status status = shard_write_rows(shard, update, rows, numbers, shard->applied.weight, err);
    end_part(shard, rows, status, err);
    return status;
}

enum status sync_step_write_part(struct shard *shard, const struct rows *rows,
                                 uint32_t *const *numbers, struct error *err)
{
    return write_part(shard, rows, numbers, true, err);
}

/* A client must not repeat an id within a send, but the table stays whole if one does. */
static void apply_part(void *shard, size_t part)
{
    struct rows rows[TABLES_MAX] = {0};
    struct error err;
    enum status status = sum_part(shard, part, rows, &err);
    if (status == STATUS_OK) {
        (void)write_part(shard, rows, NULL, !has_lone_send(shard), &err);
    } else {
        end_part(shard, rows, status, &err);
    }
}

bool sync_step_claim(struct shard *shard, size_t parts, double weight)
{
    struct applied_step *applied = &shard->applied;
    if (shard_backlog_bytes(shard) > SAVE_BACKLOG_BYTES_MAX || !ledger_claim_step(&shard->ledger)) {
        return false;
    }
    applied->generation = shard->ledger.generation;
    applied->step = shard->ledger.step + 1;
    applied->weight = weight;
    applied->parts_left = parts;
    applied->is_awaited = false;
    memset(applied->written, 0, shard->schema.count * sizeof *applied->written);
    return true;
}

void sync_step_apply_if_due(struct shard *shard)
{
    struct applied_step *applied = &shard->applied;
    struct task_pool *appliers = shard->host.appliers;
    if (!sync_step_claim(shard, 1, 0)) {
        return;
    }
    applied->is_awaited = true;
    /* Every rank is at its barrier or complete, so nothing is staged while the lock is free. */
    monitor_unlock(&shard->monitor);
    struct error err;
    enum status status = list_step(shard, &err);
    size_t parts =
        appliers == NULL ? 0 : MIN_OF(count_rows(applied, 0, 1) / PART_ROWS_MIN, appliers->size);
    applied->task =
        (struct pool_task){.run = apply_part, .context = shard, .parts = MAX_OF(parts, 1)};
    if (status != STATUS_OK) {
        end_part(shard, NULL, status, &err);
    } else if (parts == 0) {
        apply_part(shard, 0);
    }
    shard_lock(shard);
    if (status == STATUS_OK && parts > 0) {
        applied->parts_left = parts;
        task_pool_submit(appliers, &applied->task);
    }
}
