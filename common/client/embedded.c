#include "common/client/embedded.h"

#include "common/base/bf16.h"
#include "common/base/clock.h"
#include "common/base/thread.h"
#include "common/shard/catalog.h"
#include "common/shard/dispatch.h"
#include "common/shard/sync_step.h"
#include "common/table/owned_rows.h"
#include "common/wire/payload.h"

#include <stdlib.h>

enum {
    RETRY_MS = 20
};

struct embedded {
    struct link base;
    struct shard *shard; /* NULL until the join, which comes before any other thread's call. */
    struct seat seat;
    struct budget budget;
    struct monitor monitor;
    _Atomic uint64_t wakes;
    _Atomic bool interrupted;
};

struct embedded_call {
    struct call base;
    bool interruptible;
    struct message request;
    const struct rows *rows;
    struct rows rounded[TABLES_MAX]; /* A copy of a bf16 send's rows. */
    struct buffer rounded_values;
    bool is_deferred;
    struct reply reply;
    const struct message *reply_pointer;
    enum status status;
    struct error cause;
};

static void wake(void *context)
{
    struct embedded *embedded = context;
    monitor_lock(&embedded->monitor);
    embedded->wakes++;
    monitor_notify(&embedded->monitor);
    monitor_unlock(&embedded->monitor);
}

static struct call *embedded_call_create(struct link *link, bool interruptible)
{
    struct embedded_call *call = calloc(1, sizeof *call);
    if (call == NULL) {
        return NULL;
    }
    call->reply_pointer = &call->reply.message;
    call->base = (struct call){.link = link, .replies = &call->reply_pointer, .reply_count = 1};
    call->interruptible = interruptible;
    return &call->base;
}

static void embedded_call_destroy(struct call *base)
{
    struct embedded_call *call = (struct embedded_call *)base;
    buffer_fini(&call->reply.storage);
    buffer_fini(&call->rounded_values);
    free(call);
}

static enum status serve(struct embedded *embedded, struct embedded_call *call, struct error *err)
{
    struct message *message = &call->request;
    message_set_shard(message, 0, 1);
    call->reply.message = (struct message){0};
    if (message_is_for_catalog(message->type)) {
        return catalog_serve(NULL, message, &call->reply, err);
    }
    if (message->type == MESSAGE_JOIN) {
        ASSERT(embedded->shard == NULL);
        const struct join_request *join = &message->join;
        embedded->seat = (struct seat){join->rank, join->token, join->attempt};
        struct shard_host host = {
            .wake = wake, .context = embedded, .budget = &embedded->budget, .is_embedded = true};
        TRY(shard_create(join, &host, &embedded->shard, err));
    }
    struct request request = {message, embedded->seat, clock_ms(), call->rows};
    for (;;) {
        uint64_t wakes = embedded->wakes;
        enum status status = shard_serve(embedded->shard, &request, &call->reply, err);
        if (status != STATUS_AGAIN) {
            return status;
        }
        if (call->interruptible && embedded->interrupted) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        monitor_lock(&embedded->monitor);
        if (embedded->wakes == wakes) {
            monitor_wait_ms(&embedded->monitor, RETRY_MS);
        }
        monitor_unlock(&embedded->monitor);
    }
}

static void round_floats(float *rounded, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        rounded[i] = bf16_to_float(bf16_from_float(values[i]));
    }
}

/* There is no wire here, but the same job must give the same bits as on servers. */
static void round_as_on_the_wire(const struct embedded_call *call, const struct rows *source)
{
    const struct schema *schema = call->base.link->schema;
    for (size_t t = 0; t < schema->count; t++) {
        size_t count = source[t].count * payload_width(&call->request, &schema->tables[t]);
        round_floats(call->rows[t].values, source[t].values, count);
    }
}

static enum status round_send(struct embedded_call *call, struct error *err)
{
    const struct schema *schema = call->base.link->schema;
    const struct rows *given = call->rows;
    buffer_clear(&call->rounded_values);
    float *values =
        buffer_extend(&call->rounded_values, payload_value_bytes(&call->request, schema, given));
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    call->rows = memcpy(call->rounded, given, schema->count * sizeof *given);
    payload_place_values(&call->request, schema, call->rounded, values);
    round_as_on_the_wire(call, given);
    return STATUS_OK;
}

static enum status serve_now(struct embedded_call *call, struct error *err)
{
    const struct message *request = &call->request;
    if (request->type == MESSAGE_SEND && request->send.bf16 && request->send.own_parts == 0) {
        TRY(round_send(call, err));
    }
    TRY(serve((struct embedded *)call->base.link, call, err));
    if (request->type == MESSAGE_PREFETCH && request->prefetch.bf16) {
        round_as_on_the_wire(call, call->rows);
    }
    return STATUS_OK;
}

static void embedded_call_start(struct call *base, const struct message *request,
                                const struct rows *rows)
{
    struct embedded_call *call = (struct embedded_call *)base;
    call->request = *request;
    call->request.generation = base->link->generation;
    call->rows = rows;
    /* With no latency to hide, rows are best read at the last moment. */
    call->is_deferred = request->type == MESSAGE_PREFETCH;
    if (!call->is_deferred) {
        call->status = serve_now(call, &call->cause);
    }
}

static enum status embedded_call_wait(struct call *base, uint64_t timeout_ms, struct error *err)
{
    (void)timeout_ms;
    struct embedded_call *call = (struct embedded_call *)base;
    if (call->is_deferred) {
        call->is_deferred = false;
        call->status = serve_now(call, &call->cause);
    }
    if (call->status != STATUS_OK) {
        *err = call->cause;
    }
    return call->status;
}

static void embedded_interrupt(struct link *link, bool interrupted)
{
    ((struct embedded *)link)->interrupted = interrupted;
    wake(link);
}

static void embedded_destroy(struct link *link)
{
    struct embedded *embedded = (struct embedded *)link;
    shard_destroy(embedded->shard);
    monitor_fini(&embedded->monitor);
    free(embedded);
}

void embedded_read_part(struct link *link, size_t tables, const struct rows *rows,
                        uint32_t *const *numbers, bool is_bf16)
{
    for (size_t t = 0; t < tables; t++) {
        table_read_owned(((struct embedded *)link)->shard->tables[t], &rows[t], numbers[t]);
        if (is_bf16) {
            round_floats(rows[t].values, rows[t].values,
                         rows[t].count * link->schema->tables[t].dim);
        }
    }
}

enum status embedded_write_part(struct link *link, const struct rows *rows,
                                uint32_t *const *numbers, bool is_bf16, struct error *err)
{
    for (size_t t = 0; is_bf16 && t < link->schema->count; t++) {
        round_floats(rows[t].values, rows[t].values, rows[t].count * link->schema->tables[t].dim);
    }
    return sync_step_write_part(((struct embedded *)link)->shard, rows, numbers, err);
}

enum status embedded_write_whole(struct link *link, const struct rows *rows, uint64_t step,
                                 struct error *err)
{
    struct table_update update = {.kind = WRITE_WHOLE, .step = step};
    return shard_write_rows(((struct embedded *)link)->shard, update, rows, NULL, 1, err);
}

enum status embedded_create(uint64_t memory_bytes, struct link **out, struct error *err)
{
    static const struct link_ops ops = {.call_create = embedded_call_create,
                                        .call_destroy = embedded_call_destroy,
                                        .call_start = embedded_call_start,
                                        .call_wait = embedded_call_wait,
                                        .interrupt = embedded_interrupt,
                                        .destroy = embedded_destroy};
    struct embedded *embedded = calloc(1, sizeof *embedded);
    if (embedded == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    embedded->base.ops = &ops;
    embedded->base.servers = 1;
    budget_init(&embedded->budget, memory_bytes);
    monitor_init(&embedded->monitor);
    *out = &embedded->base;
    return STATUS_OK;
}
