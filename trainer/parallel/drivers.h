/* drivers.h: one lasting thread for each GPU, which makes its calls. All of them run each task.
 *
 * NCCL keeps pointers into the local storage of the thread that has called it, so a communicator
 * needs one thread from its beginning to its end. Any thread may give tasks and wait for them. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

struct drivers;

typedef enum status driver_task(void *context, size_t place, struct error *err);

/* Each thread calls `leave` last, after a failure too. */
MUST_USE enum status drivers_create(size_t places, void (*leave)(void *context, size_t place),
                                    void *context, struct drivers **out, struct error *err);
/* Waits for the running task, and has the threads leave. Later tasks are STATUS_CANCELLED. */
void drivers_stop(struct drivers *drivers);
/* Stops them too. NULL is allowed. */
void drivers_destroy(struct drivers *drivers);

/* Waits for the task before, and starts this one unless any has failed. */
void drivers_start(struct drivers *drivers, driver_task *task);
/* Waits for the running task. Gives the first failure of any task so far. */
MUST_USE enum status drivers_wait(struct drivers *drivers, struct error *err);
