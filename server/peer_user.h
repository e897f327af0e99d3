/* peer_user.h: which user has the other end of a TCP connection on loopback. It asks the kernel,
 * through sock_diag(7). Any thread. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

struct peer_users;

/* Fails unless the kernel can say who has `listener`, a socket of this process. */
MUST_USE enum status peer_users_create(int listener, struct peer_users **out, struct error *err);
void peer_users_destroy(struct peer_users *users);

/* `fd` is an accepted socket. STATUS_END if no process of this machine has its other end. */
MUST_USE enum status peer_users_find(struct peer_users *users, int fd, uid_t *user,
                                     struct error *err);
