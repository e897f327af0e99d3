#include "server/placement_text.h"

#include "common/base/text.h"
#include "common/wire/placement.h"

#include <stdio.h>

enum {
    SHOWN_ROLES = ROLE_WANTED | ROLE_MEMBER
};

static bool read_placement(const struct job_summary *job, struct placement *placement)
{
    struct error unused;
    return placement_decode(job->placement, placement, &unused) == STATUS_OK;
}

static const char *state_of(const struct placement *placement, size_t slot)
{
    if (placement_has_role(placement, slot, ROLE_MEMBER)) {
        return placement_has_role(placement, slot, ROLE_WANTED) ? "member" : "leaving";
    }
    return placement_has_role(placement, slot, ROLE_ADDED) ? "joining" : "absent";
}

static size_t partitions_of(const struct placement *placement, size_t slot)
{
    struct partition_set owned = placement_partitions(placement, slot, false);
    return partition_set_count(&owned);
}

static bool is_resizing(const struct placement *placement)
{
    return placement->resize_state == RESIZE_MOVING || placement->resize_state == RESIZE_SAVING;
}

json_t *placement_json(const struct job_summary *job)
{
    struct placement placement;
    if (!read_placement(job, &placement)) {
        return json_null();
    }
    json_t *servers = json_array();
    for (size_t slot = 0; slot < placement.slots; slot++) {
        if (placement_has_role(&placement, slot, SHOWN_ROLES)) {
            json_push(&servers,
                      JSON_MEMBERS({"server", json_text(placement_address(&placement, slot))},
                                   {"state", json_text(state_of(&placement, slot))},
                                   {"partitions", json_count(partitions_of(&placement, slot))}));
        }
    }
    return JSON_MEMBERS({"version", json_count(placement.version)},
                        {"replicas", json_count(placement.replicas)},
                        {"partitions", json_count(partitions_of(&placement, job->shard))},
                        {"lacking_replica", json_count(placement_lacking(&placement))},
                        {"moving", json_count(job->moving)},
                        {"resizing", json_boolean(is_resizing(&placement))}, {"servers", servers});
}

void placement_print(const struct job_summary *job)
{
    struct placement placement;
    if (!read_placement(job, &placement) || placement.slots == 1) {
        return;
    }
    size_t members = placement_count(&placement, ROLE_MEMBER);
    printf("    placement: %zu of %d partitions here; %" PRIu64 " replica%s on %zu server%s%s\n",
           partitions_of(&placement, job->shard), PARTITION_COUNT, placement.replicas,
           placement.replicas == 1 ? "" : "s", members, members == 1 ? "" : "s",
           is_resizing(&placement) ? "; resizing" : "");
    if (placement_lacking(&placement) > 0) {
        printf("    placement: %zu partitions lack a replica\n", placement_lacking(&placement));
    }
    if (job->moving > 0) {
        printf("    placement: %" PRIu64 " partitions are being copied\n", job->moving);
    }
    for (size_t slot = 0; slot < placement.slots; slot++) {
        unsigned role = placement.roles[slot] & SHOWN_ROLES;
        if (role != 0 && role != SHOWN_ROLES) {
            char address[ADDRESS_BYTES_MAX];
            TEXT_COPY(address, placement_address(&placement, slot));
            text_make_printable(address);
            printf("    placement: server %s is %s\n", address, state_of(&placement, slot));
        }
    }
}

uint64_t placement_shards(const struct job_summary *job)
{
    struct placement placement;
    return read_placement(job, &placement) ? placement.slots : job->shards;
}
