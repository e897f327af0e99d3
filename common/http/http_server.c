#include "common/http/http_server.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/http/http_acceptor.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* All bodies in memory together may take this, or two of the largest for each thread. */
    BODIES_BYTES_MIN = 256 << 20,
    /* For the headers, and for reading. The library clears it all after each request. */
    CONNECTION_BYTES = 16 << 10,
    /* A connection keeps a buffer of this size between its requests. */
    KEPT_BYTES_MAX = 16 << 10
};

struct http_server {
    struct http_options options;
    struct http_clients clients;
    struct http_acceptor acceptor;
    _Atomic size_t bodies_bytes;
    _Atomic bool is_running;
    struct error complaint; /* The library's first, while it starts. */
};

/* A connection, and the request that it has in hand. */
struct exchange {
    struct http_client client;
    struct http_request request;
    struct http_reply reply;
    struct buffer body;
    bool keeps_body;
    bool has_unread_input;
};

static struct exchange *exchange_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void track(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_ConnectionNotificationCode event)
{
    struct http_server *server = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct exchange *exchange = *state;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        if ((*state = exchange = calloc(1, sizeof *exchange)) == NULL) {
            shutdown(fd, SHUT_RDWR);
        } else {
            http_clients_add(&server->clients, &exchange->client, fd);
        }
        return;
    }
    http_acceptor_release(&server->acceptor, fd, exchange != NULL && exchange->has_unread_input);
    if (exchange != NULL) {
        http_clients_remove(&server->clients, &exchange->client);
        server->bodies_bytes -= exchange->body.size;
        buffer_fini(&exchange->body);
        buffer_fini(&exchange->reply.body);
        free(exchange);
    }
}

/* After a request's first line. */
static void *begin(void *context, const char *uri, struct MHD_Connection *connection)
{
    (void)context, (void)uri;
    struct exchange *exchange = exchange_of(connection);
    if (exchange != NULL) {
        http_client_enter(&exchange->client, CLIENT_ASKING);
        exchange->request = (struct http_request){.fd = exchange->client.fd,
                                                  .is_known = exchange->client.is_known,
                                                  .started_s = clock_seconds(),
                                                  .connection = connection};
    }
    return exchange;
}

static void empty(struct buffer *buffer)
{
    if (buffer->capacity > KEPT_BYTES_MAX || buffer->failed) {
        buffer_fini(buffer);
    }
    buffer_clear(buffer);
}

static void drop_body(struct http_server *server, struct exchange *exchange)
{
    server->bodies_bytes -= exchange->body.size;
    empty(&exchange->body);
    exchange->keeps_body = false;
}

static void complete(void *context, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason)
{
    (void)connection, (void)reason;
    struct exchange *exchange = *state;
    if (exchange != NULL) {
        drop_body(context, exchange);
        empty(&exchange->reply.body);
        http_client_enter(&exchange->client, CLIENT_IDLE);
    }
}

static enum MHD_Result send_reply(struct http_server *server, struct exchange *exchange)
{
    const struct http_options *options = &server->options;
    struct http_reply *reply = &exchange->reply;
    if (reply->body.failed) {
        http_fail(reply, HTTP_UNAVAILABLE, "out of memory");
    }
    if (options->count != NULL) {
        options->count(options->context, &exchange->request, reply->code);
    }
    drop_body(server, exchange);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(reply->body.size, reply->body.data, MHD_RESPMEM_PERSISTENT);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, "Content-Type", reply->type);
    if (reply->header != NULL) {
        MHD_add_response_header(response, reply->header, reply->header_value);
    }
    if (options->idle_ms == 0 || server->acceptor.is_draining) {
        MHD_add_response_header(response, "Connection", "close");
    }
    http_client_enter(&exchange->client, CLIENT_READING);
    enum MHD_Result result =
        MHD_queue_response(exchange->request.connection, reply->code, response);
    MHD_destroy_response(response);
    return result;
}

static void refuse_size(const struct http_server *server, struct http_reply *reply)
{
    http_fail(reply, HTTP_TOO_LARGE, "the body is larger than the limit of %s",
              text_size(server->options.body_bytes_max).text);
}

static void refuse_for_now(struct http_reply *reply, const char *what)
{
    http_fail(reply, HTTP_UNAVAILABLE, "the server has reached its limit on %s; try again", what);
    http_set_header(reply, "Retry-After", "1");
}

/* Once the headers are there. Leaves the reply at 200 if the request may go on. */
static void admit(struct http_server *server, struct exchange *exchange)
{
    const struct http_options *options = &server->options;
    const struct http_request *request = &exchange->request;
    struct http_reply *reply = &exchange->reply;
    *reply = (struct http_reply){.code = HTTP_OK, .type = TEXT_TYPE, .body = reply->body};
    if (options->admit == NULL ||
        options->admit(options->context, request, reply) != HTTP_ADMITTED) {
        return;
    }
    const char *length = http_header(request, "Content-Length");
    uint64_t body_bytes = length == NULL ? 0 : strtoull(length, NULL, 10);
    const char *encoding = http_header(request, "Content-Encoding");
    if (body_bytes > options->body_bytes_max) {
        refuse_size(server, reply);
    } else if (encoding != NULL && strcasecmp(encoding, "identity") != 0) {
        http_fail(reply, HTTP_BAD_ENCODING,
                  "send the body as it is, not with Content-Encoding %.40s", encoding);
    } else if (!request->is_known && !http_clients_know(&server->clients, &exchange->client)) {
        refuse_for_now(reply, "connections");
    } else if (!buffer_reserve(&exchange->body, body_bytes + 1)) {
        refuse_for_now(reply, "memory");
    } else {
        exchange->keeps_body = true;
    }
}

/* The library takes no reply in the middle of a body, so the rest of a refused one is skipped. */
static void take_part(struct http_server *server, struct exchange *exchange, struct bytes part)
{
    const struct http_options *options = &server->options;
    struct buffer *body = &exchange->body;
    size_t all_max = MAX_OF(BODIES_BYTES_MIN, 2 * options->threads * options->body_bytes_max);
    if (body->size + part.size > options->body_bytes_max) {
        refuse_size(server, &exchange->reply);
    } else if (server->bodies_bytes + part.size > all_max ||
               !buffer_reserve(body, body->size + part.size + 1)) {
        refuse_for_now(&exchange->reply, "memory for bodies");
    } else {
        buffer_append(body, part.data, part.size);
        server->bodies_bytes += part.size;
        return;
    }
    drop_body(server, exchange);
}

static enum MHD_Result proceed(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *upload,
                               size_t *upload_bytes, void **state)
{
    (void)connection, (void)version;
    struct http_server *server = context;
    struct exchange *exchange = *state;
    if (exchange == NULL) {
        return MHD_NO;
    }
    struct http_request *request = &exchange->request;
    if (request->path == NULL) {
        request->path = path;
        request->method = method;
        admit(server, exchange);
        /* A reply to the headers alone also closes the connection. */
        exchange->has_unread_input = exchange->reply.code != HTTP_OK;
        return exchange->has_unread_input ? send_reply(server, exchange) : MHD_YES;
    }
    if (*upload_bytes > 0) {
        if (exchange->keeps_body) {
            take_part(server, exchange, (struct bytes){upload, *upload_bytes});
        }
        *upload_bytes = 0;
        return MHD_YES;
    }
    if (exchange->reply.code == HTTP_OK) {
        request->body = (struct bytes){"", 0};
        if (exchange->keeps_body) {
            exchange->body.data[exchange->body.size] = '\0';
            request->body = buffer_bytes(&exchange->body);
        }
        http_client_enter(&exchange->client, CLIENT_SERVED);
        server->options.answer(server->options.context, request, &exchange->reply);
    }
    return send_reply(server, exchange);
}

/* What it says later is about single clients, and would let any of them fill the log. */
__attribute__((format(printf, 2, 0))) static void note_complaint(void *context, const char *format,
                                                                 va_list arguments)
{
    struct http_server *server = context;
    char *text = server->complaint.message;
    if (!server->is_running && *text == '\0') {
        vsnprintf(text, sizeof server->complaint.message, format, arguments);
        text[strcspn(text, "\n")] = '\0';
    }
}

static enum status start_daemon(struct http_server *server, struct error *err)
{
    const struct http_options *options = &server->options;
    size_t sockets_max = options->threads * http_acceptor_files(options->connections_max);
    struct MHD_OptionItem pool[] = {
        {options->threads > 1 ? MHD_OPTION_THREAD_POOL_SIZE : MHD_OPTION_END,
         (intptr_t)options->threads, NULL},
        {MHD_OPTION_END, 0, NULL}};
    struct MHD_OptionItem tls[] = {
        {options->key != NULL ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, (void *)options->key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)"NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL}};
    unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET |
                     MHD_USE_ERROR_LOG | (options->key != NULL ? MHD_USE_TLS : 0);
    server->acceptor.daemon = MHD_start_daemon(
        flags, 0, NULL, NULL, proceed, server, MHD_OPTION_EXTERNAL_LOGGER, note_complaint, server,
        MHD_OPTION_NOTIFY_CONNECTION, track, server, MHD_OPTION_URI_LOG_CALLBACK, begin, server,
        MHD_OPTION_NOTIFY_COMPLETED, complete, server, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)sockets_max, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_ARRAY, pool, MHD_OPTION_ARRAY, tls, MHD_OPTION_END);
    server->is_running = true;
    if (server->acceptor.daemon == NULL) {
        return FAIL(err, options->key != NULL ? STATUS_INVALID : STATUS_IO, "cannot serve HTTP: %s",
                    server->complaint.message);
    }
    return STATUS_OK;
}

enum status http_create(int listener, const struct http_options *options, struct http_server **out,
                        struct error *err)
{
    struct http_server *server = *out = malloc(sizeof *server);
    if (server == NULL) {
        close(listener);
        return FAIL_NO_MEMORY(err);
    }
    *server = (struct http_server){.options = *options,
                                   .clients = {.count_max = options->connections_max,
                                               .patience_ms = options->patience_ms,
                                               .idle_ms = options->idle_ms},
                                   .acceptor = {.listener = listener, .clients = &server->clients}};
    http_clients_init(&server->clients);
    TRY(start_daemon(server, err));
    return http_acceptor_start(&server->acceptor, err);
}

void http_drain(struct http_server *server)
{
    http_acceptor_stop(&server->acceptor, true);
}

void http_destroy(struct http_server *server)
{
    if (server == NULL) {
        return;
    }
    http_acceptor_stop(&server->acceptor, false);
    if (server->acceptor.daemon != NULL) {
        MHD_stop_daemon(server->acceptor.daemon);
    }
    http_acceptor_fini(&server->acceptor);
    http_clients_fini(&server->clients);
    free(server);
}

struct http_stats http_stats(const struct http_server *server)
{
    return (struct http_stats){server->acceptor.sockets, server->clients.timed_out,
                               server->clients.crowded_out};
}

size_t http_connections_within(size_t files)
{
    return files > http_acceptor_files(1) ? 1 + (files - http_acceptor_files(1)) / 2 : 1;
}
