#include "common/base/task_pool.h"

#include <stdlib.h>

static void *run_tasks(void *argument)
{
    struct task_pool *pool = argument;
    monitor_lock(&pool->monitor);
    while (pool->first != NULL || !pool->is_stopping) {
        if (pool->first == NULL) {
            monitor_wait(&pool->monitor);
            continue;
        }
        struct pool_task task = *pool->first;
        if (++pool->first->begun == task.parts) {
            pool->first = task.next;
        }
        monitor_unlock(&pool->monitor);
        task.run(task.context, task.begun);
        monitor_lock(&pool->monitor);
    }
    monitor_unlock(&pool->monitor);
    return NULL;
}

enum status task_pool_init(struct task_pool *pool, size_t size, const char *name, struct error *err)
{
    *pool = (struct task_pool){.threads = calloc(size, sizeof *pool->threads), .size = size};
    if (pool->threads == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    monitor_init(&pool->monitor);
    for (size_t i = 0; i < size; i++) {
        TRY(thread_start(&pool->threads[i], name, run_tasks, pool, err));
        thread_bind(&pool->threads[i], i, size);
    }
    return STATUS_OK;
}

void task_pool_fini(struct task_pool *pool)
{
    if (pool->threads == NULL) {
        return;
    }
    monitor_lock(&pool->monitor);
    pool->is_stopping = true;
    monitor_notify(&pool->monitor);
    monitor_unlock(&pool->monitor);
    for (size_t i = 0; i < pool->size; i++) {
        thread_join(&pool->threads[i]);
    }
    monitor_fini(&pool->monitor);
    free(pool->threads);
}

void task_pool_submit(struct task_pool *pool, struct pool_task *task)
{
    task->begun = 0;
    task->next = NULL;
    monitor_lock(&pool->monitor);
    *(pool->first == NULL ? &pool->first : &pool->last->next) = task;
    pool->last = task;
    monitor_notify(&pool->monitor);
    monitor_unlock(&pool->monitor);
}
