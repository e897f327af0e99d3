/* http.h: just enough HTTP for a scraper and a probe: one GET or HEAD on each connection. It has a
 * thread of its own, so it answers while the loops are stuck, and its clients cannot slow them. */
#pragma once

#include "common/base/memory.h"

enum http_code {
    HTTP_OK,
    HTTP_BAD_REQUEST,
    HTTP_NOT_FOUND,
    HTTP_BAD_METHOD,
    HTTP_UNAVAILABLE
};

/* Called on the server's thread. Appends text to `body`. */
typedef enum http_code http_handler(void *context, const char *path, struct buffer *body);

struct http_server;

/* Takes over a listening socket that does not block, even if it fails. */
MUST_USE enum status http_create(int listener, http_handler *handle, void *context,
                                 struct http_server **out, struct error *err);
void http_destroy(struct http_server *server);
