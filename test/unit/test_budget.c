#include "common/base/budget.h"
#include "common/base/cgroup.h"
#include "common/base/memory.h"
#include "test/unit/unit.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')) != NULL;) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    ck_assert(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

START_TEST(the_lowest_limit_above_the_process_counts)
{
    const char *root = unit_scratch_dir();
    uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    ck_assert_uint_eq(budget_machine_bytes(root), ram);

    put(root, "proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/box\n0::/a/b/c\n");
    put(root, "sys/fs/cgroup/a/b/c/memory.max", "max\n");
    put(root, "sys/fs/cgroup/a/sibling/memory.max", "1000\n");
    put(root, "sys/fs/cgroup/memory/docker/box/memory.limit_in_bytes", "9223372036854771712\n");
    ck_assert_uint_eq(budget_machine_bytes(root), ram);

    put(root, "sys/fs/cgroup/a/b/memory.max", "9000000\n");
    put(root, "sys/fs/cgroup/a/memory.max", "8000000\n");
    ck_assert_uint_eq(budget_machine_bytes(root), 8000000);
    put(root, "sys/fs/cgroup/memory/docker/box/memory.limit_in_bytes", "7000000\n");
    ck_assert_uint_eq(budget_machine_bytes(root), 7000000);
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "6000000\n");
    ck_assert_uint_eq(budget_machine_bytes(root), 6000000);
}
END_TEST

START_TEST(the_lowest_quota_counts_in_whole_cores)
{
    const char *root = unit_scratch_dir();
    put(root, "proc/self/cgroup", "4:memory:/other\n0::/a/b\n");
    put(root, "sys/fs/cgroup/other/cpu.max", "100000 100000\n");
    put(root, "sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    ck_assert_uint_eq(cgroup_cores(root), UINT64_MAX);
    put(root, "sys/fs/cgroup/cpu.max", "400000 100000\n");
    ck_assert_uint_eq(cgroup_cores(root), 4);
    put(root, "sys/fs/cgroup/a/cpu.max", "125000 50000\n");
    ck_assert_uint_eq(cgroup_cores(root), 3);

    put(root, "proc/self/cgroup", "3:cpu,cpuacct:/c\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_quota_us", "-1\n");
    ck_assert_uint_eq(cgroup_cores(root), UINT64_MAX);
    put(root, "sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_quota_us", "150000\n");
    ck_assert_uint_eq(cgroup_cores(root), 2);

    put(root, "proc/self/cgroup", "5:cpuset:/c\n4:cpuacct:/c\n3:cpu:/d\n");
    put(root, "sys/fs/cgroup/cpu/d/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu/d/cpu.cfs_quota_us", "500000\n");
    ck_assert_uint_eq(cgroup_cores(root), 5);
    put(root, "proc/self/cgroup", "3:cpuacct,cpu:/d\n");
    ck_assert_uint_eq(cgroup_cores(root), 5);
    put(root, "proc/self/cgroup", "3:cpuacct,cpu:/e\n");
    put(root, "sys/fs/cgroup/cpuacct,cpu/e/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpuacct,cpu/e/cpu.cfs_quota_us", "600000\n");
    ck_assert_uint_eq(cgroup_cores(root), 6);
}
END_TEST

START_TEST(pressure_rises_through_every_level)
{
    struct budget budget = {.limit_bytes = UINT64_C(1) << 40};
    ck_assert_uint_gt(budget_resident_bytes(), 0);
    const double shares[] = {0.9, 0.92, 0.97, 0.99, 1};
    for (enum pressure level = PRESSURE_NONE; level <= PRESSURE_OVER; level++) {
        ck_assert_int_eq(budget_pressure(&budget, budget.limit_bytes * shares[level]), level);
    }
    ck_assert_int_eq(budget_pressure(&budget, 0), PRESSURE_NONE);
}
END_TEST

struct holder {
    struct reclaimable reclaimable;
    int *calls, place;
};

static void note_reclaim(void *context)
{
    struct holder *holder = context;
    holder->place = ++*holder->calls;
}

START_TEST(memory_is_reclaimed_once_newest_first_and_only_where_it_would_do_harm)
{
    struct budget budget = {.limit_bytes = UINT64_C(1) << 40};
    int calls = 0;
    struct holder holders[3];
    for (size_t i = 0; i < 3; i++) {
        holders[i] = (struct holder){{.reclaim = note_reclaim, .context = &holders[i]}, &calls, 0};
        budget_add_reclaimable(&budget, &holders[i].reclaimable);
    }
    budget_remove_reclaimable(&holders[1].reclaimable);
    uint64_t bytes = budget.limit_bytes / 100 * 92;
    struct error err;
    ck_assert_int_eq(budget_claim(&budget, bytes, PRESSURE_FULL), PRESSURE_EVICT);
    ck_assert_int_eq(budget_check_message(&budget, 2 * bytes, true, &err), STATUS_NO_MEMORY);
    ck_assert_int_eq(calls, 0);
    ck_assert_int_eq(budget_claim(&budget, bytes, PRESSURE_EVICT), PRESSURE_EVICT);
    ck_assert_int_eq(budget_check_message(&budget, 2 * bytes, false, &err), STATUS_NO_MEMORY);
    ck_assert(holders[2].place == 1 && holders[0].place == 2 && calls == 2);
    budget_remove_reclaimable(&holders[0].reclaimable);
}
END_TEST

START_TEST(readers_buffers_count_only_against_the_limit_itself)
{
    struct budget budget = {.limit_bytes = UINT64_C(1) << 40};
    uint64_t per_mille = budget.limit_bytes / 1000;
    ck_assert_int_eq(budget_pressure(&budget, 910 * per_mille), PRESSURE_EVICT);
    budget.reader_buffer_bytes = 100 * per_mille;
    ck_assert_int_eq(budget_pressure(&budget, 910 * per_mille), PRESSURE_NONE);
    ck_assert_int_eq(budget_pressure(&budget, 920 * per_mille), PRESSURE_EVICT);
    ck_assert_int_eq(budget_pressure(&budget, 1001 * per_mille), PRESSURE_OVER);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, the_lowest_limit_above_the_process_counts);
    tcase_add_test(tests, the_lowest_quota_counts_in_whole_cores);
    tcase_add_test(tests, pressure_rises_through_every_level);
    tcase_add_test(tests, memory_is_reclaimed_once_newest_first_and_only_where_it_would_do_harm);
    tcase_add_test(tests, readers_buffers_count_only_against_the_limit_itself);
}
