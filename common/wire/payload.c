#include "common/wire/payload.h"

#include "common/base/bf16.h"
#include "common/table/table.h"

#include <string.h>

static bool has_values(const struct message *request)
{
    return request->type == MESSAGE_SEND;
}

bool payload_is_bf16(const struct message *request)
{
    return has_values(request) ? request->send.bf16
                               : request->type == MESSAGE_PREFETCH && request->prefetch.bf16;
}

size_t payload_width(const struct message *request, const struct table_spec *spec)
{
    return has_values(request) ? table_write_width(spec, (enum table_write)request->send.kind)
                               : table_read_width(spec, (enum table_read)request->prefetch.kind);
}

size_t payload_value_bytes(const struct message *request, const struct schema *schema,
                           const struct rows *rows)
{
    size_t floats = 0;
    for (size_t t = 0; t < schema->count; t++) {
        floats += rows[t].count * payload_width(request, &schema->tables[t]);
    }
    return floats * sizeof(float);
}

void payload_place_values(const struct message *request, const struct schema *schema,
                          struct rows *rows, float *values)
{
    for (size_t t = 0; t < schema->count; t++) {
        rows[t].values = values;
        values += rows[t].count * payload_width(request, &schema->tables[t]);
    }
}

static size_t payload_bytes(const struct message *request, const struct schema *schema,
                            const struct rows *rows)
{
    size_t integers = schema->count;
    for (size_t t = 0; t < schema->count; t++) {
        integers += rows[t].count;
    }
    return integers * sizeof(uint64_t) +
           (has_values(request) ? payload_value_bytes(request, schema, rows) : 0);
}

/* Returns what follows the ids. */
static void *place_ids(const struct schema *schema, struct rows *rows, const uint64_t *counts)
{
    const uint64_t *ids = counts + schema->count;
    for (size_t t = 0; t < schema->count; t++) {
        rows[t].ids = ids;
        rows[t].values = NULL;
        ids += rows[t].count;
    }
    return (void *)ids;
}

static void place_rows(const struct message *request, const struct schema *schema,
                       struct rows *rows, const uint64_t *counts)
{
    float *values = place_ids(schema, rows, counts);
    if (has_values(request)) {
        payload_place_values(request, schema, rows, values);
    }
}

bool payload_reserve(const struct message *request, const struct schema *schema, struct rows *rows,
                     struct buffer *out)
{
    uint64_t *counts = buffer_extend(out, payload_bytes(request, schema, rows));
    if (counts == NULL) {
        return false;
    }
    for (size_t t = 0; t < schema->count; t++) {
        counts[t] = rows[t].count;
    }
    place_rows(request, schema, rows, counts);
    return true;
}

bool payload_append(const struct message *request, const struct schema *schema,
                    const struct rows *rows, struct buffer *out)
{
    for (size_t t = 0; t < schema->count; t++) {
        buffer_append(out, &(uint64_t){rows[t].count}, sizeof(uint64_t));
    }
    for (size_t t = 0; t < schema->count; t++) {
        buffer_append(out, rows[t].ids, rows[t].count * sizeof(uint64_t));
    }
    for (size_t t = 0; t < schema->count && has_values(request); t++) {
        size_t floats = rows[t].count * payload_width(request, &schema->tables[t]);
        buffer_append(out, rows[t].values, floats * sizeof(float));
    }
    return !out->failed;
}

void payload_narrow(struct buffer *body, size_t value_bytes)
{
    uint8_t *values = body->data + body->size - value_bytes;
    size_t count = value_bytes / sizeof(float);
    /* By way of a block, so that the compiler sees no overlap and vectorizes. */
    uint16_t block[512];
    for (size_t done = 0; done < count; done += COUNT_OF(block)) {
        size_t part = MIN_OF(count - done, COUNT_OF(block));
        for (size_t i = 0; i < part; i++) {
            block[i] = bf16_from_float(((const float *)values)[done + i]);
        }
        memcpy(values + done * sizeof *block, block, part * sizeof *block);
    }
    body->size -= value_bytes / 2;
}

void payload_widen(struct bytes values, float *floats)
{
    for (size_t i = 0; i < values.size / sizeof(uint16_t); i++) {
        floats[i] = bf16_to_float(((const uint16_t *)values.data)[i]);
    }
}

/* `narrow_bytes` is given if the values are bf16, and gets their size. */
static enum status read_counts(const struct message *request, const struct schema *schema,
                               struct bytes payload, struct rows *rows, size_t *narrow_bytes,
                               struct error *err)
{
    if (has_values(request) ? request->send.kind >= WRITE_KIND_COUNT
                            : request->prefetch.kind >= READ_KIND_COUNT) {
        return FAIL(err, STATUS_PROTOCOL, "unknown kind of transfer");
    }
    size_t integers = payload.size / sizeof(uint64_t);
    bool fits = schema->count <= integers;
    for (size_t t = 0; fits && t < schema->count; t++) {
        rows[t].count = integer_at(payload, t);
        fits = rows[t].count <= integers; /* So no sum below can overflow. */
    }
    if (fits && narrow_bytes != NULL) {
        *narrow_bytes = payload_value_bytes(request, schema, rows) / 2;
        payload.size += *narrow_bytes;
    }
    if (!fits || payload_bytes(request, schema, rows) != payload.size) {
        return FAIL(err, STATUS_PROTOCOL, "a payload's size does not match its counts");
    }
    return STATUS_OK;
}

enum status payload_parse(const struct message *request, const struct schema *schema,
                          struct bytes payload, struct rows *rows, struct error *err)
{
    TRY(read_counts(request, schema, payload, rows, NULL, err));
    place_rows(request, schema, rows, payload.data);
    return STATUS_OK;
}

enum status payload_receive(const struct message *request, const struct schema *schema,
                            struct rows *rows, struct buffer *floats, struct error *err)
{
    struct bytes payload = request->payload;
    if (!has_values(request) || !request->send.bf16) {
        return payload_parse(request, schema, payload, rows, err);
    }
    struct bytes values = {0};
    TRY(read_counts(request, schema, payload, rows, &values.size, err));
    values.data = (const uint8_t *)payload.data + payload.size - values.size;
    buffer_clear(floats);
    if (!buffer_reserve(floats, 2 * values.size)) {
        return FAIL_NO_MEMORY(err);
    }
    payload_widen(values, (float *)floats->data);
    place_ids(schema, rows, payload.data);
    payload_place_values(request, schema, rows, (float *)floats->data);
    return STATUS_OK;
}
