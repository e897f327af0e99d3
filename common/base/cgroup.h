/* cgroup.h: the limits that control groups, v1 or v2, put on this process: for each, the lowest
 * from its own group up to the root, or UINT64_MAX. /proc and /sys are looked for under `root`,
 * which is "" but in a test. Any thread. */
#pragma once

#include <stdint.h>

uint64_t cgroup_memory_bytes(const char *root);
/* The quota, rounded up. */
uint64_t cgroup_cores(const char *root);
