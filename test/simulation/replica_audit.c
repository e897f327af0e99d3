#include "test/simulation/replica_audit.h"

#include "common/shard/dispatch.h"
#include "common/table/table.h"
#include "test/simulation/network.h"
#include "test/unit/unit.h"

#include <inttypes.h>
#include <stdlib.h>

struct digest {
    uint64_t version;
    struct partition_set partitions;
    bool is_whole;
    uint64_t sums[PARTITION_COUNT]; /* Of the rows' hashes, in all tables. */
};

bool audit_placement(struct placement *placement)
{
    placement->version = 0;
    for (size_t index = 0; index < SIMULATED_SERVERS_MAX; index++) {
        struct message request = {.type = MESSAGE_FIND_JOB, .find.dir = "out"};
        struct reply reply = {0};
        struct placement own;
        struct error err;
        if (network_jobs(index) != NULL &&
            jobs_serve_visitor(network_jobs(index), &request, &reply, &err) == STATUS_OK &&
            placement_decode(reply.message.found.placement, &own, &err) == STATUS_OK &&
            own.version > placement->version) {
            *placement = own;
        }
        buffer_fini(&reply.storage);
    }
    return placement->version != 0;
}

bool audit_holds_rows(size_t index)
{
    struct message request = {.type = MESSAGE_FIND_JOB, .find.dir = "out"};
    struct reply reply = {0};
    struct error err;
    ASSERT_OK(jobs_serve_visitor(network_jobs(index), &request, &reply, &err));
    buffer_fini(&reply.storage);
    return reply.message.found.phase == PHASE_RUNNING;
}

static void take_digest(void *context, const char *name, struct shard *shard)
{
    (void)name;
    struct digest *digest = context;
    const struct schema *schema = shard_schema(shard);
    struct reply reply = {0};
    struct error err;
    digest->is_whole = true;
    for (size_t t = 0; t < schema->count && digest->is_whole; t++) {
        struct message request = {
            .type = MESSAGE_READ_PARTITIONS,
            .partitions = {.version = digest->version,
                           .table_index = t,
                           .takes_all = true,
                           .partitions = {&digest->partitions, sizeof digest->partitions}}};
        digest->is_whole = shard_serve_visitor(shard, &request, &reply, &err) == STATUS_OK;
        ck_assert(!digest->is_whole || reply.message.partitions_reply.is_over);
        size_t row_bytes = table_row_bytes(&schema->tables[t]);
        for (size_t at = 0; digest->is_whole && at < reply.storage.size; at += row_bytes) {
            const struct row *row = (const struct row *)(reply.storage.data + at);
            digest->sums[partition_of_hash(hash_mix(row->id))] += hash_bytes(row, row_bytes, t);
        }
    }
    buffer_fini(&reply.storage);
}

size_t audit_replicas(uint64_t seed)
{
    struct placement placement;
    struct digest digests[SIMULATED_SERVERS_MAX] = {0};
    if (!audit_placement(&placement)) {
        return 0;
    }
    for (size_t slot = 0; slot < placement.slots; slot++) {
        size_t index = strtoul(strchr(placement_address(&placement, slot), ':') + 1, NULL, 10) - 1;
        digests[slot].version = placement.version;
        digests[slot].partitions = placement_partitions(&placement, slot, false);
        if (network_jobs(index) != NULL && placement_has_role(&placement, slot, ROLE_MEMBER)) {
            jobs_visit(network_jobs(index), take_digest, &digests[slot]);
        }
    }
    size_t pairs = 0;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        const struct digest *first = &digests[placement.owners[p][0]];
        for (size_t i = 1; i < placement_owner_count(&placement, p); i++) {
            const struct digest *other = &digests[placement.owners[p][i]];
            pairs += first->is_whole && other->is_whole;
            if (first->is_whole && other->is_whole && first->sums[p] != other->sums[p]) {
                ck_abort_msg("seed %" PRIu64 ": the replicas of partition %zu differ", seed, p);
            }
        }
    }
    return pairs;
}
