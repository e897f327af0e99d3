#include "common/client/balance.h"
#include "test/unit/unit.h"

#include <stdio.h>

static struct placement placement, before;
static bool is_available[SERVERS_MAX];

/* Neighbours share a host. The first `count` are available. */
static void place(size_t slots, size_t per_host, size_t count, uint64_t replicas)
{
    placement_init(&placement, replicas);
    placement.version = placement.layout = 1;
    for (size_t slot = 0; slot < slots; slot++) {
        char address[64];
        snprintf(address, sizeof address, "host%zu:%zu", slot / per_host, 6164 + slot);
        ck_assert(placement_set_address(&placement, slot, address));
        is_available[slot] = slot < count;
    }
    balance_anew(&placement, is_available);
    before = placement;
}

static size_t load_of(const struct placement *of, size_t slot)
{
    struct partition_set owned = placement_partitions(of, slot, false);
    return partition_set_count(&owned);
}

static void check_even(size_t count)
{
    ck_assert_uint_eq(placement_lacking(&placement), 0);
    for (size_t slot = 0; slot < placement.slots; slot++) {
        size_t share = is_available[slot] ? placement.replicas * PARTITION_COUNT / count : 0;
        ck_assert_uint_ge(load_of(&placement, slot), share);
        ck_assert_uint_le(load_of(&placement, slot), share + is_available[slot]);
    }
}

START_TEST(a_new_placement_is_even_and_saves_as_one_without_replicas_does)
{
    static const size_t counts[] = {3, 4, 5, 7, 100, SERVERS_MAX};
    for (uint64_t replicas = 1; replicas <= REPLICAS_MAX; replicas++) {
        place(counts[_i], 1, counts[_i], replicas);
        check_even(counts[_i]);
        for (size_t p = 0; p < PARTITION_COUNT; p++) {
            ASSERT(placement.owners[p][0] == shard_of_partition(p, counts[_i]));
        }
        ck_assert_uint_eq(balance_with_moves(&placement, is_available), 0);
    }
}
END_TEST

START_TEST(replicas_are_on_different_hosts_where_there_are_enough)
{
    static const size_t shapes[][2] = {{4, 2}, {6, 2}, {5, 4}, {12, 4}};
    place(shapes[_i][0], shapes[_i][1], shapes[_i][0], 2);
    ck_assert_uint_eq(placement_lacking(&placement), 0);
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        ASSERT(placement.owners[p][0] / shapes[_i][1] != placement.owners[p][1] / shapes[_i][1]);
    }
    place(3, 3, 3, 2);
    check_even(3);
}
END_TEST

START_TEST(only_the_partitions_that_must_move_do)
{
    for (uint64_t replicas = 1; replicas <= 2; replicas++) {
        place(5, 1, 2, replicas);
        is_available[2] = is_available[3] = is_available[4] = true;
        size_t moves = balance_with_moves(&placement, is_available);
        check_even(5);
        ck_assert_uint_eq(moves,
                          load_of(&placement, 2) + load_of(&placement, 3) + load_of(&placement, 4));
        before = placement;
        is_available[0] = is_available[3] = false;
        moves = balance_with_moves(&placement, is_available);
        check_even(3);
        ck_assert_uint_eq(moves, load_of(&before, 0) + load_of(&before, 3));
    }
}
END_TEST

static enum status decode_again(void)
{
    struct buffer encoded = {0};
    struct error err;
    placement_encode(&placement, &encoded);
    enum status status = placement_decode(buffer_bytes(&encoded), &before, &err);
    buffer_fini(&encoded);
    return status;
}

START_TEST(a_placement_is_refused_unless_members_own_every_partition)
{
    place(3, 1, 3, 2);
    ck_assert(placement_set_address(&placement, 1, "a-much-longer-name:1"));
    placement_drop(&placement, 0);
    ck_assert_int_eq(decode_again(), STATUS_OK);
    ck_assert_str_eq(placement_address(&before, 1), "a-much-longer-name:1");
    ck_assert_str_eq(placement_address(&before, 2), "host2:6166");
    ck_assert_mem_eq(before.owners, placement.owners, sizeof before.owners);
    const uint16_t bad[][REPLICAS_MAX] = {{NO_OWNER, NO_OWNER, NO_OWNER},
                                          {0, NO_OWNER, NO_OWNER},
                                          {3, NO_OWNER, NO_OWNER},
                                          {1, 1, NO_OWNER},
                                          {1, NO_OWNER, 2}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        memcpy(placement.owners[7], bad[i], sizeof bad[i]);
        ck_assert_int_eq(decode_again(), STATUS_PROTOCOL);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, a_new_placement_is_even_and_saves_as_one_without_replicas_does, 0,
                        6);
    tcase_add_loop_test(tests, replicas_are_on_different_hosts_where_there_are_enough, 0, 4);
    tcase_add_test(tests, only_the_partitions_that_must_move_do);
    tcase_add_test(tests, a_placement_is_refused_unless_members_own_every_partition);
}
