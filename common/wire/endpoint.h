/* endpoint.h: HOST:PORT, with [ ] around an IPv6 address. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <sys/socket.h>

#define DEFAULT_ENDPOINT "127.0.0.1:6164"

struct endpoint {
    char host[256];
    char port[8];
};

struct address_text {
    char text[80];
};

MUST_USE enum status endpoint_parse(const char *text, struct endpoint *endpoint, struct error *err);

struct address_text address_format(const struct sockaddr *address);
bool address_is_loopback(const struct sockaddr *address);
