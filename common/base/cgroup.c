#include "common/base/cgroup.h"

#include "common/base/memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct limit_file {
    const char *controller; /* "" in v2. */
    const char *name;
    const char *period_name;             /* v1 keeps a quota's period in a file of its own. */
    uint64_t (*parse)(const char *line); /* 0 for no limit, which the file calls "max". */
};

static uint64_t parse_bytes(const char *line)
{
    return strtoull(line, NULL, 10);
}

static uint64_t parse_cores(const char *line)
{
    char *rest;
    int64_t quota = strtoll(line, &rest, 10); /* -1 for none, in v1. */
    int64_t period = strtoll(rest, NULL, 10);
    return quota <= 0 || period <= 0 ? 0 : (uint64_t)((quota - 1) / period + 1);
}

/* Appends the file's first line to `text`, if there is such a file. */
static void read_line(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[4 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    size_t size = strlen(text);
    if (file == NULL) {
        return;
    }
    if (fgets(text + size, (int)(capacity - size), file) == NULL) {
        text[size] = '\0';
    }
    fclose(file);
}

static uint64_t read_limit(const char *folder, const struct limit_file *kind)
{
    char text[64] = "";
    read_line(folder, kind->name, text, sizeof text);
    if (kind->period_name != NULL) {
        read_line(folder, kind->period_name, text, sizeof text);
    }
    uint64_t limit = kind->parse(text);
    return limit == 0 ? UINT64_MAX : limit;
}

/* In a container the mount may be the group itself, which the last turn of the loop finds. */
static uint64_t lowest_above(const char *root, const char *mount, char *group,
                             const struct limit_file *kind)
{
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[3 * PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, mount, group);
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

/* A v1 mount is named for all its controllers, in an order that need not be the kernel's. Each
 * controller's own name is that mount, or a link to it. */
static uint64_t lowest_in_mounts(const char *root, const char *controllers, const char *group,
                                 const struct limit_file *kind)
{
    uint64_t lowest = UINT64_MAX;
    const char *mounts[] = {controllers, kind->controller};
    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s", group);
        uint64_t limit = lowest_above(root, mounts[i], path, kind);
        lowest = MIN_OF(lowest, limit);
    }
    return lowest;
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
            limit = lowest_in_mounts(root, controllers, group, kind);
        }
    }
    if (file != NULL) {
        fclose(file);
    }
    return limit;
}

uint64_t cgroup_memory_bytes(const char *root)
{
    uint64_t v1 = find_limit(
        root, &(struct limit_file){"memory", "memory.limit_in_bytes", NULL, parse_bytes});
    uint64_t v2 = find_limit(root, &(struct limit_file){"", "memory.max", NULL, parse_bytes});
    return MIN_OF(v1, v2);
}

uint64_t cgroup_cores(const char *root)
{
    uint64_t v1 = find_limit(
        root, &(struct limit_file){"cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", parse_cores});
    uint64_t v2 = find_limit(root, &(struct limit_file){"", "cpu.max", NULL, parse_cores});
    return MIN_OF(v1, v2);
}
