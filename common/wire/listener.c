#include "common/wire/listener.h"

#include <netdb.h>
#include <sys/resource.h>
#include <unistd.h>

static enum status bind_to(const struct addrinfo *address, const char *name, int *listener,
                           struct error *err)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) {
        *listener = fd;
        return STATUS_OK;
    }
    enum status status = FAIL_ERRNO(err, STATUS_IO, "cannot listen on %s", name);
    if (fd >= 0) {
        close(fd);
    }
    return status;
}

enum status listener_open(const char *name, const char *public_risk, int *listener,
                          struct error *err)
{
    struct endpoint endpoint;
    TRY(endpoint_parse(name, &endpoint, err));
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int result = getaddrinfo(endpoint.host, endpoint.port, &hints, &addresses);
    if (result != 0) {
        return FAIL(err, STATUS_IO, "cannot resolve %s: %s", endpoint.host, gai_strerror(result));
    }
    enum status status =
        public_risk == NULL || address_is_loopback(addresses->ai_addr)
            ? bind_to(addresses, name, listener, err)
            : FAIL(err, STATUS_INVALID, "anyone who can reach %s could %s", name, public_risk);
    freeaddrinfo(addresses);
    return status;
}

struct address_text listener_address(int listener)
{
    struct sockaddr_storage address = {0};
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return address_format((struct sockaddr *)&address);
}

size_t listener_raise_file_limit(void)
{
    struct rlimit limit = {0};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
        getrlimit(RLIMIT_NOFILE, &limit);
    }
    return limit.rlim_cur;
}
