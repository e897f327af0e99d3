#include "trainer/run/workers/slow_start.h"

#include "common/base/clock.h"

/* A save can hold up the workers that have a turn until another one has repeated a send. So when no
 * batch ends for this long, nobody waits. */
enum {
    STALL_MS = 3000,
    POLL_MS = 10
};

void slow_start_init(struct slow_start *start, size_t workers, uint64_t rank, uint64_t trainers,
                     uint64_t step)
{
    *start = (struct slow_start){.workers = workers,
                                 .rank = rank,
                                 .batches = step / trainers,
                                 .has_begun = step >= rank * SLOW_START_BATCHES_PER_ENTRY};
    monitor_init(&start->monitor);
}

void slow_start_fini(struct slow_start *start)
{
    monitor_fini(&start->monitor);
}

/* If the lower ranks run out of data, the step never comes. */
static enum status await_rank(uint64_t rank, struct call *call, const struct thread_group *group,
                              struct error *err)
{
    struct job_state state = {0};
    uint64_t deadline = clock_ms() + STALL_MS;
    while (state.step < rank * SLOW_START_BATCHES_PER_ENTRY && state.complete < rank &&
           clock_ms() < deadline) {
        TRY(thread_group_check(group, err));
        struct message ask = {.type = MESSAGE_STATE, .watch = {state.events, POLL_MS}};
        call_start(call, &ask, NULL);
        TRY(call_wait(call, WAIT_FOREVER, err));
        deadline = call->replies[0]->state.step == state.step ? deadline : clock_ms() + STALL_MS;
        state = call->replies[0]->state;
    }
    return STATUS_OK;
}

enum status slow_start_begin(struct slow_start *start, struct call *call,
                             const struct thread_group *group, struct error *err)
{
    monitor_lock(&start->monitor);
    enum status status = start->has_begun ? STATUS_OK : await_rank(start->rank, call, group, err);
    start->has_begun = true;
    monitor_unlock(&start->monitor);
    return status;
}

bool slow_start_is_over(struct slow_start *start)
{
    monitor_lock(&start->monitor);
    bool is_over = start->batches >= SLOW_START_BATCHES_PER_WORKER * start->workers;
    monitor_unlock(&start->monitor);
    return is_over;
}

void slow_start_enter(struct slow_start *start)
{
    monitor_lock(&start->monitor);
    uint64_t deadline = clock_ms() + STALL_MS;
    while (start->training > start->batches / SLOW_START_BATCHES_PER_ENTRY &&
           clock_ms() < deadline) {
        uint64_t batches = start->batches;
        monitor_wait_ms(&start->monitor, STALL_MS);
        deadline = start->batches == batches ? deadline : clock_ms() + STALL_MS;
    }
    start->training++;
    monitor_unlock(&start->monitor);
}

void slow_start_leave(struct slow_start *start)
{
    monitor_lock(&start->monitor);
    start->training--;
    start->batches++;
    monitor_notify(&start->monitor);
    monitor_unlock(&start->monitor);
}
