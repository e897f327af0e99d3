/* placement.h: which servers hold which partitions of a job. Rank 0 makes each version, and the
 * servers keep it. A placement owns no memory, so it is copied by assignment. No I/O; any thread.
 */
#pragma once

#include "common/table/partition_set.h"

enum {
    REPLICAS_MAX = 3,
    NO_OWNER = UINT16_MAX,
    ADDRESS_BYTES_MAX = 264,
    ADDRESSES_BYTES_MAX = 64 << 10
};

/* A server's role is a sum of these. The numbers in this file travel on the wire. */
enum role {
    ROLE_WANTED = 1,  /* The user has listed it. */
    ROLE_MEMBER = 2,  /* It owns partitions, and takes part in every step. */
    ROLE_ADDED = 4,   /* By the resize that is under way. */
    ROLE_REMOVED = 8, /* By a resize; it may not know yet. */
};

enum resize_state {
    RESIZE_DONE,
    RESIZE_MOVING,
    RESIZE_SAVING, /* The partitions have moved, and no checkpoint has been made since. */
    RESIZE_REFUSED,
    RESIZE_STATE_COUNT
};

struct placement {
    uint64_t version; /* 0 until rank 0 has made one. */
    /* The version at which a server last gained a partition. Requests carry it: rows that were
     * split under one layout fit every version with that layout. */
    uint64_t layout;
    uint64_t replicas;
    uint64_t resize; /* The id of the last resize that rank 0 took up, or 0. */
    uint64_t resize_state;
    char refusal[ERROR_MESSAGE_BYTES];

    /* A server keeps its slot for the job's life. */
    size_t slots;
    uint8_t roles[SERVERS_MAX];
    /* Slots, and then NO_OWNER. The first owner serves reads, and writes the checkpoints. */
    uint16_t owners[PARTITION_COUNT][REPLICAS_MAX];
    uint32_t address_starts[SERVERS_MAX + 1];
    char addresses[ADDRESSES_BYTES_MAX];
};

/* With no server and no owner. */
void placement_init(struct placement *placement, uint64_t replicas);
const char *placement_address(const struct placement *placement, size_t slot);
/* `slots` if it has no such server. */
size_t placement_slot_of(const struct placement *placement, const char *address);
/* A `slot` of `slots` is a new one, with no role. False if there is no room. */
MUST_USE bool placement_set_address(struct placement *placement, size_t slot, const char *address);

static inline bool placement_has_role(const struct placement *placement, size_t slot, unsigned role)
{
    return slot < placement->slots && (placement->roles[slot] & role) != 0;
}

size_t placement_count(const struct placement *placement, unsigned role);
bool placement_is_owner(const struct placement *placement, size_t partition, size_t slot);
size_t placement_owner_count(const struct placement *placement, size_t partition);
/* Those that the server owns; or, with `as_first`, those that it owns first. */
struct partition_set placement_partitions(const struct placement *placement, size_t slot,
                                          bool as_first);
/* How many partitions have fewer owners than `replicas`. */
size_t placement_lacking(const struct placement *placement);
/* Whether every partition has an owner besides these servers. `is_gone` is [slots]. */
bool placement_survives(const struct placement *placement, const bool *is_gone);
/* The server is no member any more. */
void placement_drop(struct placement *placement, size_t slot);

void placement_encode(const struct placement *placement, struct buffer *out);
/* In what it accepts, every partition has an owner, and every owner is a member. */
MUST_USE enum status placement_decode(struct bytes input, struct placement *placement,
                                      struct error *err);
