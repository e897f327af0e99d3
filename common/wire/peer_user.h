/* peer_user.h: admits a TCP connection on loopback only if this process's user, or root, has its
 * other end. It asks the kernel, through sock_diag(7). Any thread. */
#pragma once

#include "common/base/error.h"

/* Once, before any other thread asks. STATUS_INVALID unless the kernel can say who has `listener`,
 * a socket of this process. */
MUST_USE enum status peer_user_open(int listener, struct error *err);

/* `fd` is an accepted socket. A failure has words for the peer. STATUS_END if no process of this
 * machine has the other end. */
MUST_USE enum status peer_user_admit(int fd, struct error *err);
