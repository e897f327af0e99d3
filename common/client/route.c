#include "common/client/route.h"

#include <string.h>

static struct rows *shares_of(const struct route *route, size_t server)
{
    return (struct rows *)route->shares.data + server * route->schema->count;
}

bool route_plan(struct route *route, const struct schema *schema, const struct route_map *map,
                const struct message *request, const struct rows *rows)
{
    size_t servers = map->servers;
    route->map = map;
    route->copies = request->type == MESSAGE_SEND ? map->replicas : 1;
    route->schema = schema;
    route->servers = servers;
    buffer_clear(&route->caller);
    buffer_clear(&route->shares);
    buffer_clear(&route->partitions);
    buffer_append(&route->caller, rows, schema->count * sizeof *rows);
    if (route->caller.failed ||
        buffer_extend(&route->shares, servers * schema->count * sizeof *rows) == NULL) {
        return false;
    }
    memset(route->shares.data, 0, route->shares.size);
    for (size_t t = 0; t < schema->count; t++) {
        if (servers == 1) {
            shares_of(route, 0)[t].count = rows[t].count;
            continue;
        }
        uint16_t *partitions =
            buffer_extend(&route->partitions, rows[t].count * sizeof *partitions);
        if (partitions == NULL) {
            return false;
        }
        for (size_t i = 0; i < rows[t].count; i++) {
            partitions[i] = (uint16_t)partition_of_hash(hash_mix(rows[t].ids[i]));
            const uint16_t *owners = map->owners[partitions[i]];
            for (size_t copy = 0; copy < route->copies && owners[copy] != NO_OWNER; copy++) {
                shares_of(route, owners[copy])[t].count++;
            }
        }
    }
    return true;
}

void route_fini(struct route *route)
{
    buffer_fini(&route->caller);
    buffer_fini(&route->shares);
    buffer_fini(&route->partitions);
    buffer_fini(&route->widened);
}

size_t route_count(const struct route *route, size_t server)
{
    size_t count = 0;
    for (size_t t = 0; t < route->schema->count; t++) {
        count += shares_of(route, server)[t].count;
    }
    return count;
}

static bool pack_floats(struct route *route, const struct message *request,
                        struct buffer *const *bodies)
{
    const struct schema *schema = route->schema;
    const struct rows *rows = (const struct rows *)route->caller.data;
    if (route->servers == 1) {
        return bodies[0] == NULL || payload_append(request, schema, rows, bodies[0]);
    }
    for (size_t server = 0; server < route->servers; server++) {
        if (bodies[server] != NULL &&
            !payload_reserve(request, schema, shares_of(route, server), bodies[server])) {
            return false;
        }
    }
    /* Each share's pointers now serve as its cursors. */
    const uint16_t *partitions = (const uint16_t *)route->partitions.data;
    for (size_t t = 0; t < schema->count; t++) {
        size_t width = payload_width(request, &schema->tables[t]);
        for (size_t i = 0; i < rows[t].count; i++) {
            const uint16_t *owners = route->map->owners[*partitions++];
            for (size_t copy = 0; copy < route->copies && owners[copy] != NO_OWNER; copy++) {
                struct rows *share = &shares_of(route, owners[copy])[t];
                *(uint64_t *)share->ids++ = rows[t].ids[i];
                if (request->type == MESSAGE_SEND) {
                    copy_floats(share->values, rows[t].values + i * width, width);
                    share->values += width;
                }
            }
        }
    }
    return true;
}

bool route_pack(struct route *route, const struct message *request, struct buffer *const *bodies)
{
    const struct schema *schema = route->schema;
    if (!pack_floats(route, request, bodies)) {
        return false;
    }
    if (payload_is_bf16(request) && request->type == MESSAGE_PREFETCH) {
        const struct rows *rows = (const struct rows *)route->caller.data;
        buffer_clear(&route->widened);
        return buffer_reserve(&route->widened, payload_value_bytes(request, schema, rows));
    }
    for (size_t server = 0; payload_is_bf16(request) && server < route->servers; server++) {
        payload_narrow(bodies[server],
                       payload_value_bytes(request, schema, shares_of(route, server)));
    }
    return true;
}

bool route_accept(struct route *route, const struct message *request, size_t server,
                  struct bytes values)
{
    size_t bytes = payload_value_bytes(request, route->schema, shares_of(route, server));
    if (values.size != (payload_is_bf16(request) ? bytes / 2 : bytes)) {
        return false;
    }
    float *floats = (float *)values.data;
    if (payload_is_bf16(request)) {
        floats = buffer_extend(&route->widened, bytes); /* route_pack has reserved it. */
        payload_widen(values, floats);
    }
    payload_place_values(request, route->schema, shares_of(route, server), floats);
    return true;
}

void route_unpack(struct route *route, const struct message *request)
{
    const struct rows *rows = (const struct rows *)route->caller.data;
    const uint16_t *partitions = (const uint16_t *)route->partitions.data;
    for (size_t t = 0; t < route->schema->count; t++) {
        size_t width = payload_width(request, &route->schema->tables[t]);
        if (route->servers == 1 && rows[t].count > 0) {
            copy_floats(rows[t].values, shares_of(route, 0)[t].values, rows[t].count * width);
        }
        for (size_t i = 0; route->servers > 1 && i < rows[t].count; i++) {
            struct rows *share = &shares_of(route, route->map->owners[*partitions++][0])[t];
            copy_floats(rows[t].values + i * width, share->values, width);
            share->values += width;
        }
    }
}
