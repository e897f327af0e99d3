/* task_pool.h: threads that run the parts of tasks, in the order in which those come. */
#pragma once

#include "common/base/thread.h"

/* Its memory must stay until the last part has begun. */
struct pool_task {
    void (*run)(void *context, size_t part);
    void *context;
    size_t parts;
    size_t begun;
    struct pool_task *next;
};

struct task_pool {
    struct thread *threads;
    size_t size;
    struct monitor monitor;
    struct pool_task *first, *last;
    bool is_stopping;
};

/* task_pool_fini follows, whatever the result. It is safe on a zeroed pool too, and waits for the
 * tasks that have been submitted. */
MUST_USE enum status task_pool_init(struct task_pool *pool, size_t size, const char *name,
                                    struct error *err);
void task_pool_fini(struct task_pool *pool);
/* Returns at once. Any thread. */
void task_pool_submit(struct task_pool *pool, struct pool_task *task);
