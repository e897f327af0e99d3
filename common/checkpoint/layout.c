#include "common/checkpoint/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETURN_NAME(...)                                                                           \
    struct file_name name;                                                                         \
    snprintf(name.text, sizeof name.text, __VA_ARGS__);                                            \
    return name

struct file_name lock_name(size_t shard)
{
    RETURN_NAME(".lock-%zu", shard);
}

struct file_name step_name(uint64_t step)
{
    RETURN_NAME("step-%" PRIu64, step);
}

struct file_name temporary_name(uint64_t save_id, size_t shard)
{
    RETURN_NAME(MANIFEST_NAME "-%016" PRIx64 "-%zu.tmp", save_id, shard);
}

struct file_name damage_mark_name(size_t shard)
{
    RETURN_NAME(".damaged-%zu", shard);
}

struct file_name share_name(const char *table, size_t shard)
{
    RETURN_NAME("%s_%zu", table, shard);
}

struct file_name rows_name(uint64_t save_id)
{
    RETURN_NAME("rows-%016" PRIx64, save_id);
}

/* The number that follows the `separator` found, or 0. */
static uint64_t number_after(const char *separator, int base)
{
    return separator == NULL ? 0 : strtoull(separator + 1, NULL, base);
}

bool is_lock_name(const char *name)
{
    return strcmp(name, lock_name(number_after(strchr(name, '-'), 10)).text) == 0;
}

bool is_step_name(const char *name, uint64_t *step)
{
    *step = number_after(strchr(name, '-'), 10);
    return strcmp(name, step_name(*step).text) == 0;
}

bool is_temporary_name(const char *name)
{
    uint64_t save_id = number_after(strchr(name, '-'), 16);
    return strcmp(name, temporary_name(save_id, number_after(strrchr(name, '-'), 10)).text) == 0;
}

bool is_damage_mark_name(const char *name)
{
    return strcmp(name, damage_mark_name(number_after(strchr(name, '-'), 10)).text) == 0;
}

bool is_share_name(const char *name)
{
    const char *suffix = strrchr(name, '_');
    return suffix != NULL && strcmp(suffix, share_name("", number_after(suffix, 10)).text) == 0;
}

bool is_rows_name(const char *name, uint64_t *save_id)
{
    *save_id = number_after(strchr(name, '-'), 16);
    return strcmp(name, rows_name(*save_id).text) == 0;
}
