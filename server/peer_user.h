/* peer_user.h: which user has the other end of a TCP connection on loopback. It asks the kernel,
 * through sock_diag(7). Any thread. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* Once, before any other thread asks. Fails unless the kernel can say who has `listener`, a socket
 * of this process. */
MUST_USE enum status peer_user_open(int listener, struct error *err);

/* `fd` is an accepted socket. STATUS_END if no process of this machine has its other end. */
MUST_USE enum status peer_user_find(int fd, uid_t *user, struct error *err);
