/* http_server.h: HTTP/1.1 through libmicrohttpd, with limits on connections, bodies and slow
 * clients. It has threads of its own. For the programs only: libsherd does not link the library. */
#pragma once

#include "common/http/http_message.h"

enum http_admission {
    HTTP_REFUSED,  /* The reply says why. */
    HTTP_ANYBODY,  /* It is answered, but its body is not kept, and its client stays a stranger. */
    HTTP_ADMITTED, /* See http_clients.h. */
};

struct http_options {
    size_t threads;
    size_t connections_max;
    size_t body_bytes_max;
    uint64_t patience_ms; /* To send a request, and to read a reply. */
    uint64_t idle_ms;     /* Between requests. With 0, a connection has only one. */
    /* In PEM, or NULL for plain text. They must outlive the server. */
    const char *certificate, *key;

    /* These are called on the server's threads, several at once. */
    void *context;
    /* Before the body is read. If it is NULL, each request is HTTP_ANYBODY's. */
    enum http_admission (*admit)(void *context, const struct http_request *request,
                                 struct http_reply *reply);
    /* The reply starts as 200, of plain text, and empty. */
    void (*answer)(void *context, const struct http_request *request, struct http_reply *reply);
    /* Is told of each reply, refusals included. It may be NULL. */
    void (*count)(void *context, const struct http_request *request, enum http_code code);
};

struct http_server;

/* Takes over a listening socket that does not block. A certificate or key that cannot be used is
 * STATUS_INVALID. Destroy `*out` even after a failure. */
MUST_USE enum status http_create(int listener, const struct http_options *options,
                                 struct http_server **out, struct error *err);
/* Takes no more connections, and returns once the requests in hand are answered or out of time. */
void http_drain(struct http_server *server);
/* It takes NULL. */
void http_destroy(struct http_server *server);

struct http_stats {
    uint64_t connections;
    uint64_t timed_out, crowded_out; /* Connections that the server has closed. */
};

struct http_stats http_stats(const struct http_server *server);

/* The most connections_max that fits in so many open files. */
size_t http_connections_within(size_t files);

/* For a port of metrics and health, which answers everybody. */
static inline struct http_options
http_monitoring_options(void *context,
                        void (*answer)(void *, const struct http_request *, struct http_reply *))
{
    return (struct http_options){.threads = 1,
                                 .connections_max = 16,
                                 .patience_ms = 10000,
                                 .context = context,
                                 .answer = answer};
}
