/* The part of libuv that common/client/remote.c uses, under the scheduler: a loop has one timer
 * and one async handle. */
#include "test/simulation/scheduler.h"

#include <stdlib.h>
#include <uv.h>

struct loop {
    uv_async_t *async;
    uv_timer_t *timer;
    uv_async_cb on_async;
    uv_timer_cb on_timer;
    uint64_t period_us, due_us;
    bool is_signalled, is_closed;
};

int uv_loop_init(uv_loop_t *loop)
{
    loop->data = calloc(1, sizeof(struct loop));
    return loop->data == NULL ? UV_ENOMEM : 0;
}

int uv_loop_close(uv_loop_t *loop)
{
    free(loop->data);
    return 0;
}

int uv_async_init(uv_loop_t *loop, uv_async_t *async, uv_async_cb async_cb)
{
    struct loop *own = loop->data;
    async->loop = loop;
    own->async = async;
    own->on_async = async_cb;
    return 0;
}

int uv_async_send(uv_async_t *async)
{
    struct loop *own = async->loop->data;
    own->is_signalled = true;
    scheduler_signal(own);
    return 0;
}

int uv_timer_init(uv_loop_t *loop, uv_timer_t *handle)
{
    handle->loop = loop;
    return 0;
}

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat)
{
    struct loop *own = handle->loop->data;
    own->timer = handle;
    own->on_timer = cb;
    own->due_us = scheduler_now_us() + timeout * 1000;
    own->period_us = repeat * 1000;
    return 0;
}

void uv_close(uv_handle_t *handle, uv_close_cb close_cb)
{
    (void)close_cb;
    ((struct loop *)handle->loop->data)->is_closed = true;
}

int uv_run(uv_loop_t *loop, uv_run_mode mode)
{
    (void)mode;
    struct loop *own = loop->data;
    while (!own->is_closed) {
        if (own->is_signalled) {
            own->is_signalled = false;
            own->on_async(own->async);
        } else if (scheduler_now_us() >= own->due_us) {
            own->due_us = scheduler_now_us() + own->period_us;
            own->on_timer(own->timer);
        } else {
            scheduler_wait(own, own->due_us);
        }
    }
    return 0;
}

void uv_mutex_lock(uv_mutex_t *handle)
{
    pthread_mutex_lock(handle);
}

void uv_cond_signal(uv_cond_t *cond)
{
    scheduler_signal(cond);
}

int uv_cond_timedwait(uv_cond_t *cond, uv_mutex_t *mutex, uint64_t timeout)
{
    pthread_mutex_unlock(mutex);
    scheduler_wait(cond, scheduler_now_us() + timeout / 1000);
    pthread_mutex_lock(mutex);
    return 0;
}
