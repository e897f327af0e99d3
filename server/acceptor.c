#include "server/acceptor.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/wire/listener.h"
#include "common/wire/peer_user.h"
#include "common/wire/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    STRANGERS_MAX = 1024,
    PATIENCE_MS = 10000,
    CROWDED_PATIENCE_MS = 250,
    CROWDED_FOR_MS = 200,
    PAUSE_MS = 10,
    /* Left free for checkpoint files: this many, and a share of the limit. */
    DESCRIPTORS_SPARE = 32,
    DESCRIPTORS_SPARE_DIVISOR = 16,
    COMPLAINTS_MAX = 20,
    COMPLAINT_PERIOD_MS = 60000,
};

enum status acceptor_init(struct acceptor *acceptor, size_t connections_max,
                          const char *secret_file, struct error *err)
{
    listener_raise_file_limit();
    *acceptor = (struct acceptor){.connections_max = connections_max};
    return tls_context_create(secret_file, TLS_SERVER, &acceptor->tls, err);
}

void acceptor_fini(struct acceptor *acceptor)
{
    tls_context_destroy(acceptor->tls);
}

enum status acceptor_restrict_to_own_user(struct acceptor *acceptor, int listener,
                                          struct error *err)
{
    acceptor->admits_own_user_only = true;
    return peer_user_open(listener, err);
}

enum status acceptor_check_user(const struct acceptor *acceptor, int fd, struct error *err)
{
    return acceptor->admits_own_user_only ? peer_user_admit(fd, err) : STATUS_OK;
}

/* A new descriptor takes the lowest free number. So sockets can be kept out of the highest ones,
 * whatever else the process has open. */
static bool can_spare_descriptor(int listener)
{
    int next = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    if (next < 0) {
        return false;
    }
    close(next);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (rlim_t)next + DESCRIPTORS_SPARE + limit.rlim_cur / DESCRIPTORS_SPARE_DIVISOR <
           limit.rlim_cur;
}

int acceptor_accept(struct acceptor *acceptor, int listener)
{
    size_t strangers = acceptor->strangers;
    const char *lack = acceptor->connections >= acceptor->connections_max ? "max_connections"
                       : !can_spare_descriptor(listener) ? "the limit on open files"
                                                         : NULL;
    if (strangers >= (lack != NULL ? 1 : STRANGERS_MAX)) {
        acceptor->crowded_until_ms = clock_ms() + CROWDED_FOR_MS;
        clock_sleep_ms(PAUSE_MS);
        return -1;
    }
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)) {
        acceptor_warn("cannot accept a connection: out of file descriptors or memory");
        clock_sleep_ms(PAUSE_MS);
    } else if (fd >= 0 && lack != NULL) {
        acceptor_warn("turning a connection away: %s is reached", lack);
        close(fd);
        return -1;
    }
    acceptor->connections += fd >= 0;
    acceptor->strangers += fd >= 0;
    return fd;
}

void acceptor_identify(struct acceptor *acceptor)
{
    acceptor->strangers--;
}

/* In this order, acceptor_accept never finds the server full of others while a stranger leaves. */
void acceptor_release(struct acceptor *acceptor, bool is_stranger)
{
    acceptor->connections--;
    acceptor->strangers -= is_stranger;
}

uint64_t acceptor_patience_ms(const struct acceptor *acceptor)
{
    return clock_ms() < acceptor->crowded_until_ms ? CROWDED_PATIENCE_MS : PATIENCE_MS;
}

void acceptor_warn(const char *format, ...)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t period_end_ms, count;
    pthread_mutex_lock(&lock);
    if (clock_ms() >= period_end_ms) {
        if (count > COMPLAINTS_MAX) {
            log_warning("%" PRIu64 " warnings about connections were left out",
                        count - COMPLAINTS_MAX);
        }
        period_end_ms = clock_ms() + COMPLAINT_PERIOD_MS;
        count = 0;
    }
    if (++count <= COMPLAINTS_MAX) {
        struct error line;
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(line.message, sizeof line.message, format, arguments);
        va_end(arguments);
        log_warning("%s", line.message);
    } else if (count == COMPLAINTS_MAX + 1) {
        log_warning("further warnings about connections are left out, for up to a minute");
    }
    pthread_mutex_unlock(&lock);
}
