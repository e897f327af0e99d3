#include "common/base/budget.h"

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    RESERVE_FIXED_BYTES = 32 << 20,
    SURGE_BYTES_MAX = 256 << 20,
    TRIM_INTERVAL_MS = 1000
};

/* It stays open, so that it can be read when descriptors have run out. */
static int statm = -1;
static bool allows_huge_pages; /* Unless whoever started the process forbade them. */
static pthread_mutex_t reclaim_lock = PTHREAD_MUTEX_INITIALIZER;

static void look_at_process(void)
{
    allows_huge_pages = prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L) == 0;
    statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

struct usage {
    uint64_t mapped_bytes, resident_bytes;
};

static struct usage read_usage(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_at_process);
    char text[128] = "";
    if (pread(statm, text, sizeof text - 1, 0) <= 0) {
        return (struct usage){0};
    }
    char *second;
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t mapped_pages = strtoull(text, &second, 10);
    return (struct usage){mapped_pages * page_bytes, strtoull(second, NULL, 10) * page_bytes};
}

uint64_t budget_resident_bytes(void)
{
    return read_usage().resident_bytes;
}

void budget_init(struct budget *budget, uint64_t limit_bytes)
{
    *budget =
        (struct budget){.limit_bytes = limit_bytes != 0 ? limit_bytes : budget_default_bytes()};
    struct rlimit address_space;
    if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
        /* The rest is for the stacks and heaps of threads that start later, such as a save's. */
        budget->address_limit_bytes = address_space.rlim_cur / 10 * 9;
        budget->limit_bytes = MIN_OF(budget->limit_bytes, budget->address_limit_bytes);
    }
}

/* As far below `limit_bytes` as the process is below the nearer of its two limits. */
static uint64_t used_bytes(const struct budget *budget)
{
    struct usage usage = read_usage();
    if (budget->address_limit_bytes == 0) {
        return usage.resident_bytes;
    }
    uint64_t gap = budget->address_limit_bytes - budget->limit_bytes;
    return MAX_OF(usage.resident_bytes + gap, usage.mapped_bytes) - gap;
}

/* The reserve is for a save's buffers and its bit a row, and for the sends before its cut. Below
 * that, eviction needs room for its queues. */
static enum pressure pressure_at(const struct budget *budget, uint64_t bytes)
{
    uint64_t limit = budget->limit_bytes;
    if (bytes > limit) {
        return PRESSURE_OVER;
    }
    uint64_t reserve = limit / 32 + MIN_OF(limit / 4, RESERVE_FIXED_BYTES);
    uint64_t borrowed = budget->reader_buffer_bytes;
    uint64_t free_bytes = limit - bytes + MIN_OF(borrowed, reserve / 4);
    return free_bytes < reserve / 2            ? PRESSURE_WAIT
           : free_bytes < reserve              ? PRESSURE_FULL
           : free_bytes < reserve + limit / 16 ? PRESSURE_EVICT
                                               : PRESSURE_NONE;
}

/* On huge pages, the first few partitions to double make the whole new index resident. On small
 * ones, memory grows with the rows, so no level of pressure is skipped. */
static void choose_pages(const struct budget *budget, uint64_t used)
{
    long is_near = pressure_at(budget, used + MIN_OF(used, SURGE_BYTES_MAX)) != PRESSURE_NONE;
    if (allows_huge_pages && prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L) != is_near) {
        prctl(PR_SET_THP_DISABLE, is_near, 0L, 0L, 0L);
    }
}

enum pressure budget_pressure(struct budget *budget, uint64_t more_bytes)
{
    uint64_t now_ms = clock_ms();
    uint64_t expected = atomic_fetch_add(&budget->expected_bytes, more_bytes) + more_bytes;
    if (now_ms == budget->measured_ms && pressure_at(budget, expected) == PRESSURE_NONE) {
        return PRESSURE_NONE;
    }
    uint64_t used = used_bytes(budget);
    choose_pages(budget, used);
    uint64_t bytes = used + more_bytes;
    budget->expected_bytes = bytes;
    budget->measured_ms = now_ms;
    return pressure_at(budget, bytes);
}

void budget_add_reclaimable(struct budget *budget, struct reclaimable *memory)
{
    pthread_mutex_lock(&reclaim_lock);
    LIST_INSERT_HEAD(&budget->reclaimables, memory, list);
    memory->is_listed = true;
    pthread_mutex_unlock(&reclaim_lock);
}

static void unlist(struct reclaimable *memory)
{
    if (memory->is_listed) {
        LIST_REMOVE(memory, list);
        memory->is_listed = false;
    }
}

void budget_remove_reclaimable(struct reclaimable *memory)
{
    pthread_mutex_lock(&reclaim_lock);
    unlist(memory);
    pthread_mutex_unlock(&reclaim_lock);
}

/* What readers have freed stays resident until the allocator is told to give it back. */
static void trim_heap(struct budget *budget)
{
    malloc_trim(0);
    budget->trimmed_ms = clock_ms();
}

void budget_trim(struct budget *budget)
{
    pthread_mutex_lock(&reclaim_lock);
    trim_heap(budget);
    pthread_mutex_unlock(&reclaim_lock);
}

enum pressure budget_claim(struct budget *budget, uint64_t more_bytes, enum pressure harmful)
{
    enum pressure pressure = budget_pressure(budget, more_bytes);
    if (pressure < harmful) {
        return pressure;
    }
    /* Measured again under the lock: a holder may have freed its memory and left meanwhile. */
    pthread_mutex_lock(&reclaim_lock);
    if (clock_ms() - budget->trimmed_ms >= TRIM_INTERVAL_MS) {
        trim_heap(budget);
    }
    while ((pressure = budget_pressure(budget, more_bytes)) >= harmful &&
           !LIST_EMPTY(&budget->reclaimables)) {
        struct reclaimable *memory = LIST_FIRST(&budget->reclaimables);
        unlist(memory);
        memory->reclaim(memory->context);
        trim_heap(budget);
    }
    pthread_mutex_unlock(&reclaim_lock);
    return pressure;
}

enum status budget_check_message(struct budget *budget, uint64_t more_bytes, bool is_reader,
                                 struct error *err)
{
    if (budget == NULL) {
        return STATUS_OK;
    }
    enum pressure pressure = is_reader ? budget_pressure(budget, more_bytes)
                                       : budget_claim(budget, more_bytes, PRESSURE_OVER);
    if (pressure != PRESSURE_OVER) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_NO_MEMORY,
                "a large message does not fit in its memory limit of %s. Raise --memory, add "
                "servers, or use smaller batches",
                text_size(budget->limit_bytes).text);
}

void budget_be_first_to_go(void)
{
    FILE *file = fopen("/proc/self/oom_score_adj", "we");
    if (file != NULL) {
        fputs("1000", file);
        fclose(file);
    }
}

uint64_t budget_machine_bytes(const char *root)
{
    uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = cgroup_memory_bytes(root);
    return MIN_OF(ram, limit);
}
