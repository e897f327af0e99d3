#include "trainer/parallel/drivers.h"

#include "common/base/thread.h"

#include <stdlib.h>

struct driver {
    struct drivers *drivers;
    size_t place;
    struct thread thread;
};

struct drivers {
    size_t count;
    void (*leave)(void *context, size_t place);
    void *context;

    struct monitor monitor; /* Guards the rest. */
    driver_task *task;
    uint64_t tasks; /* That have started. */
    size_t busy;
    bool is_stopping;
    enum status status;
    struct error cause;
    struct driver members[];
};

/* Needs the lock, which it lets go of meanwhile. */
static void run_task(struct drivers *drivers, size_t place)
{
    driver_task *task = drivers->task;
    monitor_unlock(&drivers->monitor);
    struct error err;
    enum status status = task(drivers->context, place, &err);
    monitor_lock(&drivers->monitor);
    if (status != STATUS_OK && drivers->status == STATUS_OK) {
        drivers->status = status;
        drivers->cause = err;
    }
    if (--drivers->busy == 0) {
        monitor_notify(&drivers->monitor);
    }
}

static void *drive(void *argument)
{
    const struct driver *self = argument;
    struct drivers *drivers = self->drivers;
    monitor_lock(&drivers->monitor);
    for (uint64_t done = 0; done < drivers->tasks || !drivers->is_stopping;) {
        if (done < drivers->tasks) {
            run_task(drivers, self->place);
            done++;
        } else {
            monitor_wait(&drivers->monitor);
        }
    }
    monitor_unlock(&drivers->monitor);
    drivers->leave(drivers->context, self->place);
    return NULL;
}

enum status drivers_create(size_t places, void (*leave)(void *context, size_t place), void *context,
                           struct drivers **out, struct error *err)
{
    *out = NULL;
    struct drivers *drivers = calloc(1, sizeof *drivers + places * sizeof *drivers->members);
    if (drivers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    drivers->count = places;
    drivers->leave = leave;
    drivers->context = context;
    monitor_init(&drivers->monitor);
    for (size_t place = 0; place < places; place++) {
        struct driver *driver = &drivers->members[place];
        *driver = (struct driver){.drivers = drivers, .place = place};
        enum status status = thread_start(&driver->thread, "sherd-gpu", drive, driver, err);
        if (status != STATUS_OK) {
            drivers_destroy(drivers);
            return status;
        }
    }
    *out = drivers;
    return STATUS_OK;
}

static void lock_when_idle(struct drivers *drivers)
{
    monitor_lock(&drivers->monitor);
    while (drivers->busy > 0) {
        monitor_wait(&drivers->monitor);
    }
}

void drivers_stop(struct drivers *drivers)
{
    lock_when_idle(drivers);
    drivers->is_stopping = true;
    monitor_notify(&drivers->monitor);
    monitor_unlock(&drivers->monitor);
}

void drivers_destroy(struct drivers *drivers)
{
    if (drivers == NULL) {
        return;
    }
    drivers_stop(drivers);
    for (size_t place = 0; place < drivers->count; place++) {
        thread_join(&drivers->members[place].thread);
    }
    monitor_fini(&drivers->monitor);
    free(drivers);
}

void drivers_start(struct drivers *drivers, driver_task *task)
{
    lock_when_idle(drivers);
    if (drivers->status == STATUS_OK && drivers->is_stopping) {
        drivers->status = FAIL(&drivers->cause, STATUS_CANCELLED, "interrupted");
    }
    if (drivers->status == STATUS_OK) {
        drivers->task = task;
        drivers->tasks++;
        drivers->busy = drivers->count;
        monitor_notify(&drivers->monitor);
    }
    monitor_unlock(&drivers->monitor);
}

enum status drivers_wait(struct drivers *drivers, struct error *err)
{
    lock_when_idle(drivers);
    enum status status = drivers->status;
    if (status != STATUS_OK) {
        *err = drivers->cause;
    }
    monitor_unlock(&drivers->monitor);
    return status;
}
