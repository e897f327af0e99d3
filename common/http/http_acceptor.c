#include "common/http/http_acceptor.h"

#include "common/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <poll.h>
#include <unistd.h>

enum {
    TICK_MS = 50,
    PAUSE_MS = 5,
    LINGER_MS = 2000,
    DISCARD_BYTES = 64 << 10,
    /* A client that has just had a reply may have sent its next request. */
    DRAINED_AFTER_MS = 200
};

void http_acceptor_release(struct http_acceptor *acceptor, int fd, bool lingers)
{
    acceptor->sockets--;
    if (!lingers) {
        return;
    }
    monitor_lock(&acceptor->clients->monitor);
    int copy = acceptor->lingering_count < LINGERING_MAX ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0) {
        acceptor->lingering[acceptor->lingering_count++] =
            (struct lingering){copy, clock_ms() + LINGER_MS};
    }
    monitor_unlock(&acceptor->clients->monitor);
}

/* Discards the input of lingering sockets, and lists those that stay. Returns how many do. */
static size_t tend_lingering(struct http_acceptor *acceptor, struct pollfd *watched)
{
    monitor_lock(&acceptor->clients->monitor);
    size_t kept = 0;
    for (size_t i = 0; i < acceptor->lingering_count; i++) {
        struct lingering socket = acceptor->lingering[i];
        char discarded[DISCARD_BYTES];
        ssize_t size = recv(socket.fd, discarded, sizeof discarded, MSG_DONTWAIT);
        if ((size > 0 || (size < 0 && errno == EAGAIN)) && clock_ms() < socket.until_ms) {
            watched[kept] = (struct pollfd){.fd = socket.fd, .events = POLLIN};
            acceptor->lingering[kept++] = socket;
        } else {
            close(socket.fd);
        }
    }
    acceptor->lingering_count = kept;
    monitor_unlock(&acceptor->clients->monitor);
    return kept;
}

/* False if there was none to take. */
static bool accept_one(struct http_acceptor *acceptor)
{
    if (acceptor->sockets >= http_acceptor_files(acceptor->clients->count_max) - LINGERING_MAX) {
        clock_sleep_ms(PAUSE_MS);
        return false;
    }
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int fd = accept4(acceptor->listener, (struct sockaddr *)&address, &size,
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        /* Without descriptors or memory, the listener stays readable. */
        clock_sleep_ms(errno == EAGAIN || errno == ECONNABORTED ? 0 : PAUSE_MS);
        return false;
    }
    acceptor->sockets++;
    if (MHD_add_connection(acceptor->daemon, fd, (struct sockaddr *)&address, size) != MHD_YES) {
        acceptor->sockets--;
    }
    return true;
}

/* Those that wait in the kernel's queue believe that they are connected. */
static void close_listener(struct http_acceptor *acceptor)
{
    for (size_t i = 0; i < SOMAXCONN && accept_one(acceptor); i++) {
    }
    close(acceptor->listener);
    acceptor->listener = -1;
}

static void wait_for_input(struct http_acceptor *acceptor)
{
    struct pollfd watched[1 + LINGERING_MAX] = {{.fd = acceptor->listener, .events = POLLIN}};
    size_t count = 1 + tend_lingering(acceptor, watched + 1);
    if (poll(watched, count, TICK_MS) > 0 && watched[0].revents != 0) {
        accept_one(acceptor);
    }
}

static void drain(struct http_acceptor *acceptor)
{
    close_listener(acceptor);
    uint64_t busy_ms = clock_ms();
    /* Time for a request to arrive, and for its reply to be read. */
    uint64_t end_ms = busy_ms + 2 * acceptor->clients->patience_ms + DRAINED_AFTER_MS;
    while (acceptor->sockets > 0 && clock_ms() < MIN_OF(busy_ms + DRAINED_AFTER_MS, end_ms)) {
        wait_for_input(acceptor);
        busy_ms = http_clients_tick(acceptor->clients) ? clock_ms() : busy_ms;
    }
}

static void *run(void *argument)
{
    struct http_acceptor *acceptor = argument;
    for (uint64_t ticked_ms = 0; !acceptor->is_stopping;) {
        wait_for_input(acceptor);
        if (clock_ms() - ticked_ms >= TICK_MS) {
            ticked_ms = clock_ms();
            http_clients_tick(acceptor->clients);
        }
    }
    if (acceptor->is_draining) {
        drain(acceptor);
    }
    return NULL;
}

enum status http_acceptor_start(struct http_acceptor *acceptor, struct error *err)
{
    return thread_start(&acceptor->thread, "sherd-accept", run, acceptor, err);
}

void http_acceptor_stop(struct http_acceptor *acceptor, bool drains)
{
    acceptor->is_draining = drains;
    acceptor->is_stopping = true;
    thread_join(&acceptor->thread);
}

void http_acceptor_fini(struct http_acceptor *acceptor)
{
    if (acceptor->listener >= 0) {
        close(acceptor->listener);
    }
    for (size_t i = 0; i < acceptor->lingering_count; i++) {
        close(acceptor->lingering[i].fd);
    }
}
