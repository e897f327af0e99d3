/* budget.h: how near a process is to its limit of memory. It goes by the resident size, so that
 * every buffer and index counts, whoever allocated it; under `ulimit -v`, by the address space too.
 * Readers of checkpoints only borrow memory: a job that trains takes it back. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum {
    BUDGET_BYTES_MIN = 16 << 20,
    /* Shorter messages are always taken, so that a job can be saved and ended. */
    LARGE_MESSAGE_BYTES = 64 << 10
};

/* Memory that its holder gives up on demand. */
struct reclaimable {
    /* Frees it before it returns. It is called once at most, and must not call the budget. */
    void (*reclaim)(void *context);
    void *context;
    bool is_listed;
    LIST_ENTRY(reclaimable) list;
};

struct budget {
    uint64_t limit_bytes;
    uint64_t address_limit_bytes; /* 0 for none. It is no less than `limit_bytes`. */
    LIST_HEAD(, reclaimable) reclaimables;
    uint64_t trimmed_ms;
    /* In readers' requests and replies. A few MiB of it count only for PRESSURE_OVER. */
    _Atomic uint64_t reader_buffer_bytes;
    _Atomic uint64_t measured_ms, expected_bytes; /* The last reading, and all asked for since. */
};

/* Each level leaves room for what has to be done at it. */
enum pressure {
    PRESSURE_NONE,
    PRESSURE_EVICT, /* Tables that may lose rows stop growing. */
    PRESSURE_FULL,  /* A job that needs more is saved and ended. */
    PRESSURE_WAIT,  /* Only what that save needs may grow. */
    PRESSURE_OVER   /* Past the limit. */
};

/* A `limit_bytes` of 0 is the default. Either gives way to a lower `ulimit -v`. */
void budget_init(struct budget *budget, uint64_t limit_bytes);
static inline bool budget_is_set_by_ulimit(const struct budget *budget)
{
    return budget->limit_bytes == budget->address_limit_bytes;
}

/* What it would be with `more_bytes`. Near the limit, this turns off the process's huge pages. */
enum pressure budget_pressure(struct budget *budget, uint64_t more_bytes);
/* The same, after reclaiming memory, the newest first, for as long as it would be `harmful` or
 * more. The caller must hold no lock that a `reclaim` takes. */
enum pressure budget_claim(struct budget *budget, uint64_t more_bytes, enum pressure harmful);
/* After much was freed: makes it count no more. A claim does that only once a second. */
void budget_trim(struct budget *budget);
void budget_add_reclaimable(struct budget *budget, struct reclaimable *memory);
/* Waits for a `reclaim` that is running. It is safe on one that was reclaimed, or never added. */
void budget_remove_reclaimable(struct reclaimable *memory);

/* STATUS_NO_MEMORY if `more_bytes` for a request or reply would pass the limit. NULL has none.
 * Nothing is reclaimed for a reader. */
MUST_USE enum status budget_check_message(struct budget *budget, uint64_t more_bytes,
                                          bool is_reader, struct error *err);

/* For a process that only reads a model: should the machine or the cgroup run out of memory, the
 * kernel kills this one, and not a larger one that trains. */
void budget_be_first_to_go(void);

/* 0 if there is no /proc. */
uint64_t budget_resident_bytes(void);

/* The lowest limit from this process's cgroup up to the root, v1 or v2; or the RAM, if it is less.
 * /proc and /sys are looked for under `root`, which is "" but in a test. */
uint64_t budget_machine_bytes(const char *root);

/* The rest is for the kernel: page tables, sockets, and a save's pages on their way out. */
static inline uint64_t budget_default_bytes(void)
{
    return budget_machine_bytes("") / 10 * 9;
}
