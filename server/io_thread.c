#include "server/io_thread.h"

#include "common/base/clock.h"
#include "common/base/thread.h"
#include "server/caller.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    TICK_MS = 20
};

struct io_thread {
    uv_loop_t loop;
    uv_async_t bell;
    uv_timer_t timer;
    struct callers callers;
    struct thread thread;
    _Atomic uint64_t ticked_ms;

    pthread_mutex_t lock;
    struct buffer sockets; /* int each, not yet taken up. */
    bool stopping, bell_closed;
};

void io_thread_wake(struct io_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    if (!thread->bell_closed) {
        uv_async_send(&thread->bell);
    }
    pthread_mutex_unlock(&thread->lock);
}

void io_thread_adopt(struct io_thread *thread, int fd)
{
    pthread_mutex_lock(&thread->lock);
    buffer_append(&thread->sockets, &fd, sizeof fd);
    if (thread->sockets.failed) {
        close(fd);
        acceptor_release(thread->callers.acceptor, true);
    } else {
        thread->callers.count++;
    }
    pthread_mutex_unlock(&thread->lock);
    io_thread_wake(thread);
}

size_t io_thread_connections(const struct io_thread *thread)
{
    return thread->callers.count;
}

const struct traffic *io_thread_traffic(const struct io_thread *thread)
{
    return &thread->callers.traffic;
}

uint64_t io_thread_ticked_ms(const struct io_thread *thread)
{
    return thread->ticked_ms;
}

static void ring(void *thread)
{
    io_thread_wake(thread);
}

static void on_tick(uv_timer_t *timer)
{
    struct io_thread *thread = timer->data;
    callers_tick(&thread->callers);
    thread->ticked_ms = clock_ms();
}

static void on_bell(uv_async_t *bell)
{
    struct io_thread *thread = bell->data;
    pthread_mutex_lock(&thread->lock);
    struct buffer sockets = thread->sockets;
    thread->sockets = (struct buffer){0};
    bool stopping = thread->stopping;
    bool is_done = stopping && thread->callers.count == 0;
    thread->bell_closed = is_done;
    pthread_mutex_unlock(&thread->lock);

    for (size_t i = 0; i < sockets.size / sizeof(int); i++) {
        callers_accept(&thread->callers, ((const int *)sockets.data)[i]);
    }
    buffer_fini(&sockets);
    if (stopping) {
        callers_close(&thread->callers);
    }
    callers_poke(&thread->callers);
    if (is_done) {
        uv_close((uv_handle_t *)&thread->timer, NULL);
        uv_close((uv_handle_t *)&thread->bell, NULL);
    }
}

static void *run(void *argument)
{
    uv_run(&((struct io_thread *)argument)->loop, UV_RUN_DEFAULT);
    return NULL;
}

enum status io_thread_create(const struct service *service, struct acceptor *acceptor,
                             struct io_thread **out, struct error *err)
{
    struct io_thread *thread = calloc(1, sizeof *thread);
    if (thread == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    int result = uv_loop_init(&thread->loop);
    if (result == 0 && (result = uv_async_init(&thread->loop, &thread->bell, on_bell)) != 0) {
        uv_loop_close(&thread->loop);
    }
    if (result != 0) {
        free(thread);
        return FAIL(err, STATUS_IO, "cannot make an event loop: %s", uv_strerror(result));
    }
    pthread_mutex_init(&thread->lock, NULL);
    uv_timer_init(&thread->loop, &thread->timer);
    uv_timer_start(&thread->timer, on_tick, TICK_MS, TICK_MS);
    thread->bell.data = thread->timer.data = thread;
    thread->callers = (struct callers){.loop = &thread->loop,
                                       .service = service,
                                       .acceptor = acceptor,
                                       .ring = ring,

                                       .context = thread};
    *out = thread;
    return thread_start(&thread->thread, "sherd-io", run, thread, err);
}

void io_thread_stop(struct io_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    thread->stopping = true;
    pthread_mutex_unlock(&thread->lock);
    io_thread_wake(thread);
    if (!thread->thread.running) {
        run(thread);
    }
    thread_join(&thread->thread);
}

void io_thread_destroy(struct io_thread *thread)
{
    uv_loop_close(&thread->loop);
    pthread_mutex_destroy(&thread->lock);
    buffer_fini(&thread->sockets);
    free(thread);
}
