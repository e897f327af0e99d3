#include "common/client/balance.h"

#include <stdlib.h>

struct balancing {
    struct placement *placement;
    uint16_t before[PARTITION_COUNT][REPLICAS_MAX]; /* Each in order of slot. */
    const bool *is_available;
    size_t replicas, per_host;                     /* Of each partition. */
    uint16_t hosts[SERVERS_MAX];                   /* The first slot with the same host. */
    size_t loads[SERVERS_MAX], gains[SERVERS_MAX]; /* All its partitions, and the new ones. */
};

static bool share_a_host(const char *one, const char *other)
{
    const char *port = strrchr(one, ':');
    return (port == NULL ? strcmp(one, other) : strncmp(one, other, (size_t)(port + 1 - one))) == 0;
}

static void sort_owners(uint16_t *owners)
{
    for (size_t i = 1; i < REPLICAS_MAX; i++) {
        for (size_t j = i; j > 0 && owners[j] < owners[j - 1]; j--) {
            uint16_t lower = owners[j];
            owners[j] = owners[j - 1];
            owners[j - 1] = lower;
        }
    }
}

static bool owned_before(const struct balancing *balancing, size_t partition, size_t slot)
{
    bool owned = false;
    for (size_t i = 0; i < REPLICAS_MAX; i++) {
        owned |= balancing->before[partition][i] == slot;
    }
    return owned;
}

/* Whether the server may own the partition, once `leaving` does not. */
static bool fits(const struct balancing *balancing, size_t partition, size_t slot, size_t leaving)
{
    const uint16_t *owners = balancing->placement->owners[partition];
    size_t on_its_host = 0;
    for (size_t i = 0; i < REPLICAS_MAX; i++) {
        on_its_host += owners[i] != NO_OWNER && owners[i] != leaving &&
                       balancing->hosts[owners[i]] == balancing->hosts[slot];
    }
    return balancing->is_available[slot] && on_its_host < balancing->per_host &&
           !placement_is_owner(balancing->placement, partition, slot);
}

static void replace(struct balancing *balancing, size_t partition, size_t old, size_t slot)
{
    uint16_t *owner = balancing->placement->owners[partition];
    while (*owner != old) {
        owner++;
    }
    *owner = (uint16_t)slot;
    balancing->loads[slot]++;
    balancing->gains[slot] += !owned_before(balancing, partition, slot);
    if (old != NO_OWNER) {
        balancing->gains[old] -= !owned_before(balancing, partition, old);
        balancing->loads[old]--;
    }
}

static void count_hosts(struct balancing *balancing)
{
    struct placement *placement = balancing->placement;
    size_t servers = 0;
    size_t hosts = 0;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        placement->roles[slot] &= (uint8_t)~ROLE_MEMBER;
        if (!balancing->is_available[slot]) {
            continue;
        }
        size_t first = 0;
        while (!balancing->is_available[first] ||
               !share_a_host(placement_address(placement, first),
                             placement_address(placement, slot))) {
            first++;
        }
        placement->roles[slot] |= ROLE_MEMBER;
        balancing->hosts[slot] = (uint16_t)first;
        hosts += first == slot;
        servers++;
    }
    ASSERT(hosts > 0);
    balancing->replicas = MIN_OF(placement->replicas, servers);
    balancing->per_host = (balancing->replicas + hosts - 1) / hosts;
}

static void keep_owners(struct balancing *balancing)
{
    struct placement *placement = balancing->placement;
    memcpy(balancing->before, placement->owners, sizeof balancing->before);
    memset(placement->owners, 0xff, sizeof placement->owners);
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        sort_owners(balancing->before[p]);
        for (size_t i = 0; i < REPLICAS_MAX; i++) {
            size_t slot = balancing->before[p][(i + p) % REPLICAS_MAX];
            if (slot != NO_OWNER && placement_owner_count(placement, p) < balancing->replicas &&
                fits(balancing, p, slot, NO_OWNER)) {
                replace(balancing, p, NO_OWNER, slot);
            }
        }
    }
}

/* The server with the fewest partitions that may take this one from `leaving`; else NO_OWNER. */
static size_t find_taker(const struct balancing *balancing, size_t partition, size_t leaving)
{
    size_t best = NO_OWNER;
    for (size_t slot = 0; slot < balancing->placement->slots; slot++) {
        if ((best == NO_OWNER || balancing->loads[slot] < balancing->loads[best]) &&
            fits(balancing, partition, slot, leaving)) {
            best = slot;
        }
    }
    return best;
}

static void fill_vacancies(struct balancing *balancing)
{
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        while (placement_owner_count(balancing->placement, p) < balancing->replicas) {
            size_t taker = find_taker(balancing, p, NO_OWNER);
            ASSERT(taker != NO_OWNER);
            replace(balancing, p, NO_OWNER, taker);
        }
    }
}

static size_t least_load(const struct balancing *balancing)
{
    size_t least = PARTITION_COUNT;
    for (size_t slot = 0; slot < balancing->placement->slots; slot++) {
        least = balancing->is_available[slot] ? MIN_OF(least, balancing->loads[slot]) : least;
    }
    return least;
}

/* Hands one partition to a server with at least two fewer. One that the giver has yet to be sent
 * costs nothing to hand on. The search starts at another place each time, so that a taker's
 * partitions have their other replicas on all servers alike. */
static bool give_one(struct balancing *balancing, size_t giver)
{
    size_t best = PARTITION_COUNT;
    size_t best_taker = NO_OWNER;
    size_t best_cost = SIZE_MAX;
    size_t start = hash_draw(giver, balancing->loads[giver]) % PARTITION_COUNT;
    size_t least = least_load(balancing);
    size_t cost_min = least + (balancing->gains[giver] > 0 ? 0 : PARTITION_COUNT);
    for (size_t i = 0;
         i < PARTITION_COUNT && best_cost > cost_min && least + 2 <= balancing->loads[giver]; i++) {
        size_t p = (start + i) % PARTITION_COUNT;
        size_t taker = placement_is_owner(balancing->placement, p, giver)
                           ? find_taker(balancing, p, giver)
                           : NO_OWNER;
        if (taker == NO_OWNER || balancing->loads[taker] + 2 > balancing->loads[giver]) {
            continue;
        }
        size_t cost = balancing->loads[taker];
        cost += owned_before(balancing, p, giver) ? PARTITION_COUNT : 0;
        if (cost < best_cost) {
            best = p;
            best_taker = taker;
            best_cost = cost;
        }
    }
    if (best_taker != NO_OWNER) {
        replace(balancing, best, giver, best_taker);
    }
    return best_taker != NO_OWNER;
}

/* The fullest give first, so that none gives what it would have to take back. */
static void level(struct balancing *balancing)
{
    for (bool has_given = true; has_given;) {
        has_given = false;
        for (size_t load = PARTITION_COUNT; load > 1; load--) {
            for (size_t slot = 0; slot < balancing->placement->slots; slot++) {
                has_given |= balancing->loads[slot] == load && give_one(balancing, slot);
            }
        }
    }
}

struct sorted_partition {
    uint16_t key[2 * REPLICAS_MAX]; /* Its owners before, and then its number or its new owners. */
};

static int compare_partitions(const void *one, const void *other)
{
    const uint16_t *a = ((const struct sorted_partition *)one)->key;
    const uint16_t *b = ((const struct sorted_partition *)other)->key;
    size_t i = 0;
    while (i + 1 < 2 * (size_t)REPLICAS_MAX && a[i] == b[i]) {
        i++;
    }
    return a[i] - b[i];
}

/* Partitions that had the same owners may trade their new ones at no cost. Sorted, they form runs,
 * whose indexes share pages. */
static void form_runs(struct balancing *balancing)
{
    uint16_t(*owners)[REPLICAS_MAX] = balancing->placement->owners;
    struct sorted_partition by_number[PARTITION_COUNT] = {0};
    struct sorted_partition by_owners[PARTITION_COUNT];
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        sort_owners(owners[p]);
        memcpy(by_number[p].key, balancing->before[p], sizeof owners[p]);
        by_owners[p] = by_number[p];
        by_number[p].key[REPLICAS_MAX] = (uint16_t)p;
        memcpy(by_owners[p].key + REPLICAS_MAX, owners[p], sizeof owners[p]);
    }
    qsort(by_number, PARTITION_COUNT, sizeof *by_number, compare_partitions);
    qsort(by_owners, PARTITION_COUNT, sizeof *by_owners, compare_partitions);
    for (size_t i = 0; i < PARTITION_COUNT; i++) {
        memcpy(owners[by_number[i].key[REPLICAS_MAX]], by_owners[i].key + REPLICAS_MAX,
               sizeof *owners);
    }
}

/* The first owner serves the reads and writes the checkpoints, so that work is spread too. */
static void choose_first_owners(struct balancing *balancing, bool keeps_them)
{
    size_t firsts[SERVERS_MAX] = {0};
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        uint16_t *owners = balancing->placement->owners[p];
        for (size_t i = 1; i < balancing->replicas; i++) {
            if (keeps_them ? owners[i] == balancing->before[p][0]
                           : firsts[owners[i]] < firsts[owners[0]]) {
                uint16_t first = owners[i];
                owners[i] = owners[0];
                owners[0] = first;
            }
        }
        firsts[owners[0]]++;
    }
}

static size_t balance(struct placement *placement, const bool *is_available, bool is_new)
{
    struct balancing balancing = {.placement = placement, .is_available = is_available};
    count_hosts(&balancing);
    keep_owners(&balancing);
    fill_vacancies(&balancing);
    level(&balancing);
    form_runs(&balancing);
    choose_first_owners(&balancing, is_new);
    size_t moves = 0;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        for (size_t i = 0; i < balancing.replicas; i++) {
            moves += !owned_before(&balancing, p, placement->owners[p][i]);
        }
    }
    return moves;
}

void balance_anew(struct placement *placement, const bool *is_available)
{
    uint16_t members[SERVERS_MAX] = {0};
    size_t count = 0;
    for (size_t slot = 0; slot < placement->slots; slot++) {
        if (is_available[slot]) {
            members[count++] = (uint16_t)slot;
        }
    }
    memset(placement->owners, 0xff, sizeof placement->owners);
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        placement->owners[p][0] = members[shard_of_partition(p, count)];
    }
    balance(placement, is_available, true);
}

size_t balance_with_moves(struct placement *placement, const bool *is_available)
{
    return balance(placement, is_available, false);
}
