#include "server/handlers.h"

#include "common/base/text.h"
#include "common/shard/catalog.h"
#include "common/shard/dispatch.h"
#include "common/wire/payload.h"

void refuse_request(struct serving *serving, enum status status, const char *cause)
{
    struct message refusal = {.id = serving->request.id, .status = status};
    serving->reply.message.status = status;
    TEXT_COPY(refusal.error, cause);
    packet_begin(&serving->packet, &refusal);
}

/* Before `buffer` is filled with `bytes`, which will lie in memory `copies` times. */
static enum status check_growth(const struct service *service, const struct membership *membership,
                                const struct buffer *buffer, size_t bytes, size_t copies,
                                struct error *err)
{
    return bytes >= LARGE_MESSAGE_BYTES && bytes > buffer->capacity
               ? budget_check_message(service->budget, copies * bytes, membership->is_reader, err)
               : STATUS_OK;
}

/* The table's rows go straight into the reply's body. */
static enum status begin_rows_reply(const struct service *service,
                                    const struct membership *membership, struct serving *serving,
                                    struct rows *rows, struct error *err)
{
    const struct schema *schema = shard_schema(hosted_job_shard(membership->job));
    size_t bytes = payload_value_bytes(&serving->request, schema, rows);
    if (bytes > service->settings->max_message) {
        return FAIL(err, STATUS_INVALID,
                    "a reply of %s is over its limit of %s; use smaller batches, or raise "
                    "max_message in pserver.yaml",
                    text_size(bytes).text, text_size(service->settings->max_message).text);
    }
    bool is_sealed = service->settings->secret_file.local != NULL;
    TRY(check_growth(service, membership, &serving->packet.body, bytes, is_sealed ? 2 : 1, err));
    packet_begin(&serving->packet, &serving->reply.message);
    float *values = buffer_extend(&serving->packet.body, bytes);
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    payload_place_values(&serving->request, schema, rows, values);
    return STATUS_OK;
}

static enum status serve_member(const struct service *service, const struct membership *membership,
                                struct serving *serving, struct error *err)
{
    const struct message *message = &serving->request;
    if (membership->job == NULL) {
        return FAIL(err, STATUS_PROTOCOL,
                    "request type %" PRIu64 " is unknown, or needs a join first", message->type);
    }
    struct shard *shard = hosted_job_shard(membership->job);
    struct rows rows[TABLES_MAX];
    if (message->type == MESSAGE_SEND && message->send.bf16) {
        TRY(check_growth(service, membership, &serving->widened, 2 * message->payload.size, 1,
                         err));
    }
    if (message->type == MESSAGE_PREFETCH || message->type == MESSAGE_SEND) {
        TRY(payload_receive(message, shard_schema(shard), rows, &serving->widened, err));
    }
    if (message->type == MESSAGE_PREFETCH) {
        TRY(begin_rows_reply(service, membership, serving, rows, err));
    }
    struct request request = {message, membership->seat, serving->arrived_ms, rows};
    TRY(shard_serve(shard, &request, &serving->reply, err));
    if (message->type == MESSAGE_PREFETCH && message->prefetch.bf16) {
        payload_narrow(&serving->packet.body,
                       payload_value_bytes(message, shard_schema(shard), rows));
    }
    return STATUS_OK;
}

static enum status serve(const struct service *service, struct membership *membership,
                         struct serving *serving, struct error *err)
{
    const struct message *message = &serving->request;
    struct request request = {.message = message, .arrived_ms = serving->arrived_ms};
    if (message_is_for_catalog(message->type)) {
        return catalog_serve(service->settings->resolved_root, message, &serving->reply, err);
    }
    switch (message->type) {
    case MESSAGE_STATUS:
        return jobs_describe(service->jobs, &serving->reply, err);
    case MESSAGE_DROP:
        return jobs_drop(service->jobs, &request, &serving->reply, err);
    case MESSAGE_FIND_JOB:
    case MESSAGE_RESIZE:
    case MESSAGE_READ_PARTITIONS:
        return jobs_serve_visitor(service->jobs, message, &serving->reply, err);
    case MESSAGE_JOIN:
        if (membership->job != NULL) {
            return FAIL(err, STATUS_PROTOCOL, "a connection joins one job, once");
        }
        membership->seat = request.seat =
            (struct seat){message->join.rank, message->join.token, message->join.attempt};
        membership->is_reader = message->join.read_only != 0;
        serving->reply.message.join_reply.message_bytes_max = service->settings->max_message;
        return jobs_join(service->jobs, &request, &serving->reply, &membership->job, err);
    default:
        return serve_member(service, membership, serving, err);
    }
}

bool handle_request(const struct service *service, struct membership *membership,
                    struct serving *serving)
{
    struct error err;
    serving->reply.message =
        (struct message){.id = serving->request.id, .answers = serving->request.type};
    enum status status = serve(service, membership, serving, &err);
    if (status == STATUS_AGAIN) {
        return false;
    }
    if (status != STATUS_OK) {
        refuse_request(serving, status, err.message);
    } else if (serving->request.type != MESSAGE_PREFETCH) {
        packet_begin(&serving->packet, &serving->reply.message);
    }
    return true;
}
