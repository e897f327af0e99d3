/* Where copies go, on clusters of every shape. */
#include "common/base/hash.h"
#include "common/client/copy_map.h"
#include "test/unit/unit.h"

enum {
    MOST = 24
};

struct cluster {
    struct copy_map map;
    size_t disks[MOST];
};

static void set_copy(struct cluster *cluster, size_t disk, size_t share, enum copy_state state)
{
    for (size_t server = 0; server < cluster->map.servers; server++) {
        if (cluster->disks[server] == disk) {
            *copy_map_at(&cluster->map, server, share) =
                (struct share_copy){state, state == COPY_ABSENT ? 0 : 1 + disk};
        }
    }
}

/* Neighbours share a disk, and neighbouring disks a machine. Each has just saved its share. */
static void set_up(struct cluster *cluster, size_t servers, size_t per_disk, size_t per_machine)
{
    ck_assert(copy_map_init(&cluster->map, servers, servers, servers, &(struct error){0}) ==
              STATUS_OK);
    for (size_t server = 0; server < servers; server++) {
        cluster->disks[server] = server / per_disk;
        cluster->map.holders[server] =
            (struct copy_holder){.machine = server / per_disk / per_machine, .host = server};
    }
    for (size_t server = 0; server < servers; server++) {
        set_copy(cluster, cluster->disks[server], server, COPY_WHOLE);
    }
}

/* Returns the copies that it has made. */
static size_t settle(struct cluster *cluster, size_t wanted)
{
    size_t made = 0;
    for (size_t round = 0;; round++) {
        struct buffer tasks = {0};
        copy_map_plan(&cluster->map, wanted, &tasks);
        size_t count = tasks.size / sizeof(struct copy_task);
        for (size_t i = 0; i < count; i++) {
            struct copy_task task = ((struct copy_task *)tasks.data)[i];
            set_copy(cluster, cluster->disks[task.server], task.share, COPY_WHOLE);
        }
        buffer_fini(&tasks);
        if (count == 0) {
            return made;
        }
        ck_assert_uint_lt(round, wanted);
        made += count;
    }
}

static size_t machines_with(const struct copy_map *map, size_t share)
{
    uint64_t machines = 0;
    for (size_t server = 0; server < map->servers; server++) {
        machines |= (uint64_t)(copy_map_at(map, server, share)->state == COPY_WHOLE)
                    << map->holders[server].machine;
    }
    return (size_t)__builtin_popcountll(machines);
}

static void check_spread(const struct cluster *cluster, size_t wanted)
{
    const struct copy_map *map = &cluster->map;
    size_t disks = cluster->disks[map->servers - 1] + 1;
    size_t machines = map->holders[map->servers - 1].machine + 1;
    ck_assert_uint_eq(copy_map_all_missing(map, wanted, false), 0);
    ck_assert(copy_map_is_one_disk(map) == (disks == 1));
    for (size_t share = 0; share < map->shares; share++) {
        ck_assert_uint_eq(copy_map_count(map, share), MIN_OF(wanted, disks));
        ck_assert_uint_eq(machines_with(map, share), MIN_OF(wanted, machines));
    }
}

START_TEST(copies_go_to_other_machines_and_come_back_after_a_loss)
{
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct cluster cluster;
        size_t servers = 1 + hash_draw(seed, 0) % MOST;
        size_t wanted = 2 + hash_draw(seed, 1) % 2;
        set_up(&cluster, servers, 1 + hash_draw(seed, 2) % 3, 1 + hash_draw(seed, 3) % 3);
        settle(&cluster, wanted);
        check_spread(&cluster, wanted);
        size_t lost = cluster.disks[hash_draw(seed, 4) % servers];
        for (size_t share = 0; cluster.disks[servers - 1] > 0 && share < servers; share++) {
            set_copy(&cluster, lost, share, COPY_ABSENT);
            ck_assert(copy_map_may_read(&cluster.map, share));
        }
        settle(&cluster, wanted);
        check_spread(&cluster, wanted);
        copy_map_fini(&cluster.map);
    }
}
END_TEST

START_TEST(each_disk_gets_as_many_copies_as_it_has_shares)
{
    for (size_t per_machine = 1; per_machine <= 4; per_machine++) {
        for (size_t servers = 2 * per_machine; servers <= MOST; servers += per_machine) {
            struct cluster cluster;
            set_up(&cluster, servers, 1, per_machine);
            ck_assert_uint_eq(settle(&cluster, 2), servers);
            for (size_t server = 0; server < servers; server++) {
                size_t held = 0;
                for (size_t share = 0; share < servers; share++) {
                    held += copy_map_at(&cluster.map, server, share)->state == COPY_WHOLE;
                }
                ck_assert_uint_eq(held, 2);
            }
            copy_map_fini(&cluster.map);
        }
    }
}
END_TEST

START_TEST(a_damaged_copy_is_mended_in_place_unless_it_is_the_only_one)
{
    struct cluster cluster;
    set_up(&cluster, 3, 1, 1);
    set_copy(&cluster, 0, 0, COPY_DAMAGED);
    ck_assert_uint_eq(settle(&cluster, 2), 2);
    ck_assert(!copy_map_may_read(&cluster.map, 0));
    set_copy(&cluster, 2, 0, COPY_WHOLE);
    struct buffer sources = {0};
    ck_assert_uint_eq(copy_map_sources(&cluster.map, 0, &sources), 2);
    ck_assert_uint_eq(((struct copy_source *)sources.data)[0].server, 2);
    ck_assert_uint_eq(settle(&cluster, 2), 1);
    ck_assert_uint_eq(copy_map_at(&cluster.map, 0, 0)->state, COPY_WHOLE);
    buffer_fini(&sources);
    copy_map_fini(&cluster.map);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, copies_go_to_other_machines_and_come_back_after_a_loss);
    tcase_add_test(tests, each_disk_gets_as_many_copies_as_it_has_shares);
    tcase_add_test(tests, a_damaged_copy_is_mended_in_place_unless_it_is_the_only_one);
}
