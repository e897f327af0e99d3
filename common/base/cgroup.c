#include "common/base/cgroup.h"

#include "common/base/file.h"

#include <stdio.h>
#include <string.h>

struct limit_file {
    const char *controller; /* "" in v2. */
    const char *name;
    const char *period_name; /* Of a quota, or NULL. v2 has it after the quota, in the same file. */
};

/* No limit is "max" in v2, and a quota of -1 in v1. */
static uint64_t read_limit(const char *folder, const struct limit_file *kind)
{
    bool is_v2 = kind->controller[0] == '\0';
    int64_t amount = file_read_number(0, "%s/%s", folder, kind->name);
    int64_t period = kind->period_name == NULL
                         ? 1
                         : file_read_number(is_v2 ? 1 : 0, "%s/%s", folder, kind->period_name);
    return amount <= 0 || period <= 0 ? UINT64_MAX : (uint64_t)((amount - 1) / period + 1);
}

/* In a container the mount may be the group itself, which the last turn of the loop finds. */
static uint64_t lowest_above(const char *root, const char *mount, const char *group,
                             const struct limit_file *kind)
{
    uint64_t lowest = UINT64_MAX;
    for (const char *end = group + strlen(group); end != NULL;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char folder[3 * PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%.*s", root, mount, (int)(end - group),
                 group);
        uint64_t limit = read_limit(folder, kind);
        lowest = MIN_OF(lowest, limit);
    }
    return lowest;
}

static bool lists(const char *controllers, const char *wanted)
{
    char padded[PATH_MAX + 2];
    char name[32];
    snprintf(padded, sizeof padded, ",%s,", controllers);
    snprintf(name, sizeof name, ",%s,", wanted);
    return strstr(padded, name) != NULL;
}

static uint64_t find_limit(const char *root, const struct limit_file *kind)
{
    uint64_t limit = UINT64_MAX;
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    /* Each line is "number:controller,...:group". */
    while (file != NULL && fgets(line, sizeof line, file) != NULL) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group != NULL && lists(controllers, kind->controller)) {
            /* A v1 mount is named for all its controllers, in an order that need not be the
             * kernel's. Each controller's own name is that mount, or a link to it. */
            uint64_t under_all = lowest_above(root, controllers, group, kind);
            uint64_t under_own = lowest_above(root, kind->controller, group, kind);
            limit = MIN_OF(under_all, under_own);
        }
    }
    if (file != NULL) {
        fclose(file);
    }
    return limit;
}

uint64_t cgroup_memory_bytes(const char *root)
{
    uint64_t v1 = find_limit(root, &(struct limit_file){"memory", "memory.limit_in_bytes", NULL});
    uint64_t v2 = find_limit(root, &(struct limit_file){"", "memory.max", NULL});
    return MIN_OF(v1, v2);
}

uint64_t cgroup_cores(const char *root)
{
    uint64_t v1 =
        find_limit(root, &(struct limit_file){"cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"});
    uint64_t v2 = find_limit(root, &(struct limit_file){"", "cpu.max", "cpu.max"});
    return MIN_OF(v1, v2);
}
