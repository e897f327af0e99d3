#include "trainer/store/transfer.h"

#include "common/base/activity.h"

#include <stdlib.h>

enum status transfer_init(struct transfer *transfer, const struct store *store, struct error *err)
{
    size_t tables = store->parameters->stored.count;
    *transfer = (struct transfer){.parameters = store->parameters,
                                  .dense = store->parameters->dense,
                                  .is_bf16 = store->is_bf16,
                                  .call = call_create(store->link, true),
                                  .rows = calloc(tables, sizeof *transfer->rows),
                                  .values = calloc(tables, sizeof *transfer->values)};
    return transfer->call && transfer->rows && transfer->values ? STATUS_OK : FAIL_NO_MEMORY(err);
}

void transfer_fini(struct transfer *transfer)
{
    call_destroy(transfer->call);
    free(transfer->rows);
    free((void *)transfer->values);
    buffer_fini(&transfer->storage);
}

static const struct dense_layout *layout_of(const struct transfer *transfer, size_t table)
{
    return &transfer->dense[table - transfer->parameters->sparse_tables];
}

static void set_ids(struct transfer *transfer, const struct batch_table *tables, bool with_dense)
{
    const struct parameters *parameters = transfer->parameters;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        transfer->rows[t] =
            tables == NULL ? (struct rows){0} : (struct rows){tables[t].ids, NULL, tables[t].count};
    }
    for (size_t t = parameters->sparse_tables; t < parameters->schema.count; t++) {
        transfer->rows[t] =
            with_dense ? dense_rows(layout_of(transfer, t), NULL) : (struct rows){0};
    }
}

enum status transfer_prepare(struct transfer *transfer, const struct batch_table *tables,
                             bool with_dense, enum table_read kind, struct error *err)
{
    const struct schema *schema = &transfer->parameters->schema;
    set_ids(transfer, tables, with_dense);
    size_t floats = 0;
    for (size_t t = 0; t < schema->count; t++) {
        floats += transfer->rows[t].count * table_read_width(&schema->tables[t], kind);
    }
    buffer_clear(&transfer->storage);
    float *values = buffer_extend(&transfer->storage, floats * sizeof *values);
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t t = 0; t < schema->count; t++) {
        transfer->values[t] = transfer->rows[t].values = values;
        values += transfer->rows[t].count * table_read_width(&schema->tables[t], kind);
    }
    return STATUS_OK;
}

enum status transfer_fetch(struct transfer *transfer, const struct batch_table *tables,
                           bool with_dense, enum table_read kind, struct error *err)
{
    TRY(transfer_prepare(transfer, tables, with_dense, kind, err));
    struct message prefetch = {.type = MESSAGE_PREFETCH,
                               .prefetch = {kind,
                                            .bf16 = transfer->is_bf16 && kind == READ_TRAINING,
                                            .step = transfer->step}};
    call_start(transfer->call, &prefetch, transfer->rows);
    return STATUS_OK;
}

void transfer_read_dense(const struct transfer *transfer, float *dense)
{
    const struct parameters *parameters = transfer->parameters;
    for (size_t t = parameters->sparse_tables; t < parameters->schema.count; t++) {
        dense_from_blocks(layout_of(transfer, t), transfer->values[t], dense);
    }
}

enum status transfer_point_at(struct transfer *transfer, const struct batch_table *tables,
                              const float *const *values, const float *dense, struct error *err)
{
    const struct parameters *parameters = transfer->parameters;
    TRY(transfer_prepare(transfer, NULL, dense != NULL, READ_TRAINING, err));
    for (size_t t = parameters->sparse_tables; dense != NULL && t < parameters->schema.count; t++) {
        dense_to_blocks(layout_of(transfer, t), dense, transfer->rows[t].values);
    }
    for (size_t t = 0; tables != NULL && t < parameters->sparse_tables; t++) {
        transfer->rows[t] = (struct rows){tables[t].ids, (float *)values[t], tables[t].count};
    }
    return STATUS_OK;
}

void transfer_send(struct transfer *transfer, const struct send_request *send)
{
    struct message request = {.type = MESSAGE_SEND, .send = *send};
    request.send.bf16 = transfer->is_bf16 && send->kind == WRITE_GRADIENT;
    call_start(transfer->call, &request, transfer->rows);
}

enum status transfer_wait(struct transfer *transfer, struct error *err)
{
    TRY(call_wait(transfer->call, WAIT_FOREVER, err));
    /* While it trains, a rank other than 0 hears of the job's step only here. */
    if (transfer->call->reply_count > 0 && transfer->call->replies[0]->step_reply.step > 0) {
        activity_set_step(transfer->call->replies[0]->step_reply.step);
    }
    return STATUS_OK;
}

enum status transfer_signal(struct transfer *transfer, uint64_t type, uint64_t step,
                            struct error *err)
{
    call_start(transfer->call, &(struct message){.type = type, .barrier.step = step}, NULL);
    return transfer_wait(transfer, err);
}
