#include "common/wire/peer_user.h"

#include "common/base/file.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define WAYS_IN "give the server and its clients a secret file, or start it with --insecure"

/* It stays open, so that it can be asked when descriptors have run out. */
static int netlink = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void put_end(const union address *end, __be32 host[4], __be16 *port)
{
    if (end->any.sa_family == AF_INET) {
        host[0] = end->v4.sin_addr.s_addr;
        *port = end->v4.sin_port;
    } else {
        memcpy(host, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
        *port = end->v6.sin6_port;
    }
}

/* Looks up the socket at `source` that is connected to `destination`. A failure sets `errno`. */
static bool look_up(const union address *source, const union address *destination,
                    struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{.nlmsg_len = sizeof request,
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST},
                 {.sdiag_family = (__u8)source->any.sa_family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct inet_diag_sockid *id = &request.body.id;
    put_end(source, id->idiag_src, &id->idiag_sport);
    put_end(destination, id->idiag_dst, &id->idiag_dport);

    /* The kernel has answered by the time that send returns. The attributes are cut off. */
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            int minus_errno;
        };
    } reply = {0};
    pthread_mutex_lock(&lock);
    bool is_answered = send(netlink, &request, sizeof request, 0) > 0 &&
                       recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) > 0;
    pthread_mutex_unlock(&lock);
    if (!is_answered) {
        return false;
    }
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        errno = -reply.minus_errno;
        return false;
    }
    /* With no such connection, the kernel offers a listener on that port. A socket that has been
     * closed has no inode, and shows as root's. */
    *found = reply.socket;
    errno = ENOENT;
    return found->id.idiag_dport == id->idiag_dport && found->idiag_inode != 0;
}

/* A user namespace shows all the users that it does not map as one, who may be this process's. */
static bool looks_like_unmapped_users(void)
{
    return geteuid() != 0 && geteuid() == file_read_number(0, "/proc/sys/kernel/overflowuid") &&
           file_read_number(2, "/proc/self/uid_map") != UINT32_MAX;
}

static enum status open_netlink(int listener, struct error *err)
{
    if (looks_like_unmapped_users()) {
        return FAIL(err, STATUS_IO, "in this user namespace, other users look like its own");
    }
    netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    union address own = {.v6 = {0}};
    struct inet_diag_msg found;
    if (netlink < 0 || getsockname(listener, &own.any, &(socklen_t){sizeof own}) != 0 ||
        !look_up(&own, &(union address){.v6 = {0}}, &found)) {
        return FAIL_ERRNO(err, STATUS_IO, "the kernel's sock_diag does not answer");
    }
    return STATUS_OK;
}

static enum status find_user(int fd, uid_t *user, struct error *err)
{
    union address own = {.v6 = {0}};
    union address peer = own;
    struct inet_diag_msg found;
    /* After a reset, somebody else may have the same port; so the connection must still stand. */
    if (getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0 &&
        getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) == 0 &&
        look_up(&peer, &own, &found) &&
        getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) == 0) {
        *user = found.idiag_uid;
        return STATUS_OK;
    }
    return errno == ENOENT || errno == ENOTCONN
               ? FAIL(err, STATUS_END, "no process of its machine has the other end")
               : FAIL_ERRNO(err, STATUS_IO, "the kernel's sock_diag does not answer");
}

static enum status fail_unknown_user(enum status status, struct error *err)
{
    struct error cause = *err;
    return FAIL(err, status,
                "with no secret, a server admits only its own user and root, and this one cannot "
                "tell who connects (%s); " WAYS_IN,
                cause.message);
}

enum status peer_user_open(int listener, struct error *err)
{
    return open_netlink(listener, err) == STATUS_OK ? STATUS_OK
                                                    : fail_unknown_user(STATUS_INVALID, err);
}

enum status peer_user_admit(int fd, struct error *err)
{
    uid_t user;
    enum status status = find_user(fd, &user, err);
    if (status != STATUS_OK) {
        return fail_unknown_user(status, err);
    }
    if (user != 0 && user != geteuid()) {
        return FAIL(err, STATUS_INVALID,
                    "with no secret, it admits only its own user (uid %u) and root, not uid %u. "
                    "Run as that user, " WAYS_IN,
                    geteuid(), user);
    }
    return STATUS_OK;
}
