#include "trainer/parallel/communicator.h"

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    FLUSH_TIMEOUT_MS = 5000,
    LOOK_INTERVAL_MS = 25
};

/* The part of a wait that a device's `const` patience may change. */
struct timer {
    uint64_t start_ms, looked_ms;
};

struct wait {
    struct patience base;
    struct communicator *communicator;
    struct lookout lookout;
    uint64_t timeout_ms;
    struct timer *timer;
};

static enum status failure_locked(const struct communicator *communicator, struct error *err)
{
    if (communicator->status != STATUS_OK) {
        *err = communicator->error;
    }
    return communicator->status;
}

static enum status check_time(const struct wait *wait, bool has_arrived, struct error *err)
{
    struct timer *timer = wait->timer;
    uint64_t now_ms = clock_ms();
    if (wait->lookout.look != NULL) {
        if (now_ms - timer->looked_ms < LOOK_INTERVAL_MS) {
            return STATUS_OK;
        }
        timer->looked_ms = now_ms;
        enum status status = wait->lookout.look(wait->lookout.context, has_arrived, err);
        if (status != STATUS_OK && status != STATUS_AGAIN) {
            return status;
        }
        /* A place of this process cannot die alone, so it is only ever slow. */
        timer->start_ms = status == STATUS_AGAIN || !has_arrived ? now_ms : timer->start_ms;
    }
    if (now_ms - timer->start_ms >= wait->timeout_ms) {
        return FAIL(err, STATUS_UNAVAILABLE,
                    "not all of the %zu ranks took part in a collective within %s",
                    wait->communicator->ranks, text_duration(wait->timeout_ms).text);
    }
    return STATUS_OK;
}

static enum status check(const struct patience *patience, struct error *err)
{
    const struct wait *wait = (const struct wait *)patience;
    monitor_lock(&wait->communicator->monitor);
    enum status status = failure_locked(wait->communicator, err);
    monitor_unlock(&wait->communicator->monitor);
    return status == STATUS_OK ? check_time(wait, true, err) : status;
}

static struct wait wait_start(struct communicator *communicator, uint64_t timeout_ms,
                              struct timer *timer)
{
    timer->start_ms = timer->looked_ms = clock_ms();
    return (struct wait){{check}, communicator, communicator->lookout, timeout_ms, timer};
}

/* Waits for this process's other places. Once all have come, it succeeds on all of them. */
static enum status meet(const struct wait *wait, struct error *err)
{
    struct communicator *communicator = wait->communicator;
    monitor_lock(&communicator->monitor);
    uint64_t meeting = communicator->meetings;
    if (communicator->status == STATUS_OK && ++communicator->arrived == communicator->places) {
        communicator->arrived = 0;
        communicator->meetings++;
        monitor_notify(&communicator->monitor);
    }
    while (communicator->meetings == meeting && communicator->status == STATUS_OK) {
        monitor_wait_ms(&communicator->monitor, LOOK_INTERVAL_MS);
        /* Under the lock, or a latecomer could complete a meeting that this place has left. */
        if (communicator->meetings == meeting && communicator->status == STATUS_OK) {
            communicator->status = check_time(wait, false, &communicator->error);
        }
    }
    enum status status =
        communicator->meetings == meeting ? failure_locked(communicator, err) : STATUS_OK;
    if (status != STATUS_OK) {
        monitor_notify(&communicator->monitor);
    }
    monitor_unlock(&communicator->monitor);
    return status;
}

void communicator_init(struct communicator *communicator)
{
    monitor_init(&communicator->monitor);
}

void communicator_disconnect(struct communicator *communicator, size_t place)
{
    struct device *device = communicator->devices[place];
    struct timer timer;
    struct wait wait = wait_start(communicator, FLUSH_TIMEOUT_MS, &timer);
    wait.lookout.look = NULL;
    device->ops->collectives->disconnect(device, &wait.base);
}

void communicator_fini(struct communicator *communicator)
{
    monitor_fini(&communicator->monitor);
}

void communicator_abort(struct communicator *communicator, enum status status,
                        const struct error *cause)
{
    monitor_lock(&communicator->monitor);
    if (communicator->status == STATUS_OK) {
        communicator->status = status;
        communicator->error = *cause;
        monitor_notify(&communicator->monitor);
    }
    monitor_unlock(&communicator->monitor);
}

/* The others hear first: tearing one GPU's side down may wait for the kernels of its neighbours. */
static enum status conclude(struct communicator *communicator, size_t place, enum status status,
                            const struct error *err)
{
    if (status != STATUS_OK) {
        communicator_abort(communicator, status, err);
        communicator_disconnect(communicator, place);
    }
    return status;
}

enum status communicator_connect(struct communicator *communicator, size_t place,
                                 uint64_t timeout_ms, struct error *err)
{
    struct device *device = communicator->devices[place];
    struct timer timer;
    struct wait wait = wait_start(communicator, timeout_ms, &timer);
    enum status status = meet(&wait, err);
    if (status == STATUS_OK && communicator->connects) {
        status =
            device->ops->collectives->connect(device, &communicator->id, communicator->ranks,
                                              communicator->first_rank + place, &wait.base, err);
    }
    return conclude(communicator, place, status, err);
}

/* The places meet before and after. Allocating or freeing CUDA memory waits for the kernels of peer
 * GPUs, so a place that did so while another had a collective in flight would deadlock. */
enum status communicator_run(struct communicator *communicator, size_t place,
                             const struct collective *list, size_t count, uint64_t timeout_ms,
                             struct error *err)
{
    struct device *device = communicator->devices[place];
    struct timer timer;
    struct wait wait = wait_start(communicator, timeout_ms, &timer);
    enum status status = meet(&wait, err);
    if (status == STATUS_OK && communicator->connects) {
        status = device->ops->collectives->run(device, list, count, &wait.base, err);
    }
    if (status == STATUS_OK) {
        status = meet(&wait, err);
    }
    return conclude(communicator, place, status, err);
}
