#include "test/simulation/scheduler.h"

#include "common/base/clock.h"
#include "common/base/hash.h"

#include <semaphore.h>
#include <stdlib.h>

enum {
    TASKS_MAX = 256,
    TURN_US_MAX = 40,
    LOCK_RETRY_US = 200
};

#define START_US UINT64_C(1000000000)

struct task {
    bool is_used, has_ended;
    pthread_t handle;
    sem_t turn;
    const void *object;
    uint64_t until_us; /* 0 while it can run. */
    struct process *process;
    void *(*run)(void *);
    void *argument;
};

static struct task tasks[TASKS_MAX];
static size_t task_count;
static struct task *current;
static uint64_t now_us, draw_seed, draws;

void scheduler_begin(uint64_t seed)
{
    current = &tasks[0];
    *current = (struct task){.is_used = true};
    sem_init(&current->turn, 0, 0);
    task_count = 1;
    now_us = START_US;
    draw_seed = seed;
    draws = 0;
}

uint64_t scheduler_draw(uint64_t bound)
{
    return hash_draw(draw_seed, draws++) % bound;
}

uint64_t scheduler_now_us(void)
{
    return now_us;
}

struct process *scheduler_process(void)
{
    return current->process;
}

void scheduler_enter(struct process *process)
{
    current->process = process;
}

/* If no thread can run, the clock jumps to the first that will. */
static struct task *choose_next(void)
{
    now_us += scheduler_draw(TURN_US_MAX);
    for (;;) {
        struct task *chosen = NULL;
        uint64_t ready = 0;
        uint64_t first_us = NEVER;
        for (struct task *task = tasks; task < tasks + task_count; task++) {
            if (task->is_used && !task->has_ended) {
                first_us = task->until_us < first_us ? task->until_us : first_us;
                chosen = task->until_us <= now_us && scheduler_draw(++ready) == 0 ? task : chosen;
            }
        }
        if (chosen != NULL) {
            return chosen;
        }
        ASSERT(first_us != NEVER);
        now_us = first_us;
    }
}

static void await_turn(struct task *task)
{
    while (sem_wait(&task->turn) != 0) {
    }
}

void scheduler_wait(const void *object, uint64_t until_us)
{
    struct task *self = current;
    self->object = object;
    self->until_us = until_us;
    current = choose_next();
    if (current != self) {
        sem_post(&current->turn);
        await_turn(self);
    }
    self->object = NULL;
    self->until_us = 0;
}

void scheduler_signal(const void *object)
{
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        task->until_us = task->object == object ? 0 : task->until_us;
    }
}

/* thread.h */

static uint64_t time_after(uint64_t timeout_ms)
{
    return timeout_ms > NEVER / 2000 ? NEVER : now_us + timeout_ms * 1000;
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    await_turn(task);
    task->run(task->argument);
    task->has_ended = true;
    scheduler_signal(task);
    current = choose_next();
    sem_post(&current->turn);
    return NULL;
}

enum status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                         void *argument, struct error *err)
{
    struct task *task = tasks;
    while (task < tasks + task_count && task->is_used) {
        task++;
    }
    task_count += task == tasks + task_count;
    ASSERT(task_count < TASKS_MAX);
    *task = (struct task){
        .is_used = true, .process = current->process, .run = run, .argument = argument};
    sem_init(&task->turn, 0, 0);
    if (pthread_create(&task->handle, NULL, run_task, task) != 0) {
        return FAIL(err, STATUS_IO, "cannot start the %s thread", name);
    }
    *thread = (struct thread){task->handle, true};
    return STATUS_OK;
}

bool thread_join_within(struct thread *thread, uint64_t timeout_ms)
{
    uint64_t until_us = time_after(timeout_ms);
    for (struct task *task = tasks + 1; thread->running; task++) {
        if (task->is_used && pthread_equal(task->handle, thread->handle)) {
            if (!task->has_ended) {
                scheduler_wait(task, until_us);
            }
            if (!task->has_ended) {
                return false;
            }
            pthread_join(task->handle, NULL);
            task->is_used = thread->running = false;
        }
    }
    return true;
}

/* One thread runs at a time, so its core does not matter. */
void thread_bind(struct thread *thread, size_t index, size_t count)
{
    (void)thread, (void)index, (void)count;
}

void thread_join(struct thread *thread)
{
    thread_join_within(thread, NEVER);
}

/* The linker sends the product's calls here: a lock's holder may be waiting for its turn. */
int lock_in_turn(pthread_mutex_t *mutex) __asm__("__wrap_pthread_mutex_lock");
int lock_in_turn(pthread_mutex_t *mutex)
{
    while (pthread_mutex_trylock(mutex) != 0) {
        scheduler_wait(NULL, now_us + LOCK_RETRY_US);
    }
    return 0;
}

/* Likewise. A disk takes its time, in which anything can happen. */
int sync_in_turn(int fd) __asm__("__wrap_fsync");
int sync_in_turn(int fd)
{
    (void)fd;
    scheduler_wait(NULL, now_us + scheduler_draw(3000));
    return 0;
}

void monitor_init(struct monitor *monitor)
{
    pthread_mutex_init(&monitor->mutex, NULL);
}

void monitor_fini(struct monitor *monitor)
{
    pthread_mutex_destroy(&monitor->mutex);
}

void monitor_lock(struct monitor *monitor)
{
    lock_in_turn(&monitor->mutex);
}

void monitor_unlock(struct monitor *monitor)
{
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_wait_ms(struct monitor *monitor, uint64_t timeout_ms)
{
    monitor_unlock(monitor);
    scheduler_wait(monitor, time_after(timeout_ms));
    monitor_lock(monitor);
}

void monitor_wait(struct monitor *monitor)
{
    monitor_wait_ms(monitor, NEVER);
}

void monitor_notify(struct monitor *monitor)
{
    scheduler_signal(monitor);
}

/* clock.h */

uint64_t clock_ms(void)
{
    return now_us / 1000;
}

double clock_seconds(void)
{
    return (double)now_us * 1e-6;
}

uint64_t clock_wall_us(void)
{
    return now_us;
}

void clock_sleep_ms(uint64_t duration_ms)
{
    scheduler_wait(NULL, now_us + duration_ms * 1000);
}
