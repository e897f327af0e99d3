#include "common/wire/placement.h"

#include "common/base/record.h"
#include "common/base/text.h"

struct stored_placement {
    uint64_t version, layout, replicas, resize, resize_state;
    char refusal[ERROR_MESSAGE_BYTES];
    struct bytes roles, owners, addresses;
};

#define FIELD(member, type) RECORD_FIELD(struct stored_placement, member, type)

static const struct record_field fields[] = {
    FIELD(version, RECORD_INTEGER),      FIELD(layout, RECORD_INTEGER),
    FIELD(replicas, RECORD_INTEGER),     FIELD(resize, RECORD_INTEGER),
    FIELD(resize_state, RECORD_INTEGER), FIELD(refusal, RECORD_TEXT),
    FIELD(roles, RECORD_BYTES),          FIELD(owners, RECORD_BYTES),
    FIELD(addresses, RECORD_BYTES),      {0}};

void placement_init(struct placement *placement, uint64_t replicas)
{
    memset(placement, 0, offsetof(struct placement, addresses));
    memset(placement->owners, 0xff, sizeof placement->owners);
    placement->replicas = replicas;
}

const char *placement_address(const struct placement *placement, size_t slot)
{
    ASSERT(slot < placement->slots);
    return placement->addresses + placement->address_starts[slot];
}

size_t placement_slot_of(const struct placement *placement, const char *address)
{
    size_t slot = 0;
    while (slot < placement->slots && strcmp(placement_address(placement, slot), address) != 0) {
        slot++;
    }
    return slot;
}

bool placement_set_address(struct placement *placement, size_t slot, const char *address)
{
    uint32_t *starts = placement->address_starts;
    size_t bytes = strlen(address) + 1;
    size_t end = starts[placement->slots];
    size_t next = slot < placement->slots ? starts[slot + 1] : end;
    if (slot == SERVERS_MAX || bytes > ADDRESS_BYTES_MAX ||
        starts[slot] + bytes + (end - next) > ADDRESSES_BYTES_MAX) {
        return false;
    }
    if (slot == placement->slots) {
        placement->roles[slot] = 0;
        starts[++placement->slots] = (uint32_t)end;
    }
    memmove(placement->addresses + starts[slot] + bytes, placement->addresses + next, end - next);
    memcpy(placement->addresses + starts[slot], address, bytes);
    for (size_t later = slot + 1; later <= placement->slots; later++) {
        starts[later] = (uint32_t)(starts[later] - next + starts[slot] + bytes);
    }
    return true;
}

size_t placement_count(const struct placement *placement, unsigned role)
{
    size_t count = 0;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        count += placement_has_role(placement, slot, role);
    }
    return count;
}

bool placement_is_owner(const struct placement *placement, size_t partition, size_t slot)
{
    bool is_owner = false;
    for (size_t i = 0; i < REPLICAS_MAX; i++) {
        is_owner |= placement->owners[partition][i] == slot;
    }
    return is_owner;
}

size_t placement_owner_count(const struct placement *placement, size_t partition)
{
    size_t count = 0;
    while (count < REPLICAS_MAX && placement->owners[partition][count] != NO_OWNER) {
        count++;
    }
    return count;
}

struct partition_set placement_partitions(const struct placement *placement, size_t slot,
                                          bool as_first)
{
    struct partition_set set = {0};
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        if (as_first ? placement->owners[p][0] == slot : placement_is_owner(placement, p, slot)) {
            partition_set_add(&set, p);
        }
    }
    return set;
}

size_t placement_lacking(const struct placement *placement)
{
    size_t lacking = 0;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        lacking += placement_owner_count(placement, p) < placement->replicas;
    }
    return lacking;
}

bool placement_survives(const struct placement *placement, const bool *is_gone)
{
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        size_t left = placement_owner_count(placement, p);
        while (left > 0 && is_gone[placement->owners[p][left - 1]]) {
            left--;
        }
        if (left == 0) {
            return false;
        }
    }
    return true;
}

void placement_drop(struct placement *placement, size_t slot)
{
    placement->roles[slot] &= (uint8_t)~ROLE_MEMBER;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        uint16_t *owners = placement->owners[p];
        size_t kept = 0;
        for (size_t i = 0; i < REPLICAS_MAX; i++) {
            uint16_t owner = owners[i];
            owners[i] = NO_OWNER;
            if (owner != slot) {
                owners[kept++] = owner;
            }
        }
    }
}

void placement_encode(const struct placement *placement, struct buffer *out)
{
    struct stored_placement stored = {
        .version = placement->version,
        .layout = placement->layout,
        .replicas = placement->replicas,
        .resize = placement->resize,
        .resize_state = placement->resize_state,
        .roles = {placement->roles, placement->slots},
        .owners = {placement->owners, sizeof placement->owners},
        .addresses = {placement->addresses, placement->address_starts[placement->slots]}};
    TEXT_COPY(stored.refusal, placement->refusal);
    record_encode(fields, &stored, out);
}

static bool has_sound_owners(const struct placement *placement, size_t partition)
{
    const uint16_t *owners = placement->owners[partition];
    size_t count = placement_owner_count(placement, partition);
    bool is_sound = count > 0;
    for (size_t i = 0; i < REPLICAS_MAX; i++) {
        is_sound &= i < count ? placement_has_role(placement, owners[i], ROLE_MEMBER)
                              : owners[i] == NO_OWNER;
        for (size_t j = 0; j < i && i < count; j++) {
            is_sound &= owners[j] != owners[i];
        }
    }
    return is_sound;
}

enum status placement_decode(struct bytes input, struct placement *placement, struct error *err)
{
    struct stored_placement stored = {0};
    TRY(record_decode(fields, &input, &stored, err));
    placement_init(placement, stored.replicas);
    bool is_sound = stored.layout > 0 && stored.layout <= stored.version && stored.replicas > 0 &&
                    stored.replicas <= REPLICAS_MAX && stored.resize_state < RESIZE_STATE_COUNT &&
                    stored.owners.size == sizeof placement->owners;
    const char *address = NULL;
    for (size_t slot = 0; is_sound && slot < stored.roles.size; slot++) {
        address = texts_next(stored.addresses, address);
        is_sound = address != NULL && placement_slot_of(placement, address) == slot &&
                   placement_set_address(placement, slot, address);
    }
    if (is_sound && stored.roles.size > 0) {
        memcpy(placement->roles, stored.roles.data, stored.roles.size);
        memcpy(placement->owners, stored.owners.data, stored.owners.size);
    }
    for (size_t p = 0; is_sound && p < PARTITION_COUNT; p++) {
        is_sound = has_sound_owners(placement, p);
    }
    placement->version = stored.version;
    placement->layout = stored.layout;
    placement->resize = stored.resize;
    placement->resize_state = stored.resize_state;
    TEXT_COPY(placement->refusal, stored.refusal);
    return is_sound ? STATUS_OK : FAIL(err, STATUS_PROTOCOL, "a placement is malformed");
}
