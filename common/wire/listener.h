/* listener.h: a TCP socket that listens. Any thread. */
#pragma once

#include "common/wire/endpoint.h"

/* `name` is HOST:PORT. The socket does not block. Unless `public_risk` is NULL, an address beyond
 * loopback is STATUS_INVALID, with that text as the rest of "anyone who can reach it could". */
MUST_USE enum status listener_open(const char *name, const char *public_risk, int *listener,
                                   struct error *err);
struct address_text listener_address(int listener);

/* Raises the process's limit on open files as far as it goes, and returns it. */
size_t listener_raise_file_limit(void);
