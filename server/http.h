/* http.h: pages of text for a scraper and a probe, through libmicrohttpd. It has a
 * thread of its own, so it answers while the loops are stuck, and its clients cannot slow them. */
#pragma once

#include "common/base/memory.h"

enum http_code {
    HTTP_OK = 200,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_UNAVAILABLE = 503
};

/* Called on the server's thread. Appends text to `body`. */
typedef enum http_code http_handler(void *context, const char *path, struct buffer *body);

struct http_server;

/* Takes over a listening socket that does not block. Destroy `*out` even after a failure. */
MUST_USE enum status http_create(int listener, http_handler *handle, void *context,
                                 struct http_server **out, struct error *err);
void http_destroy(struct http_server *server);
