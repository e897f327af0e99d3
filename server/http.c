#include "server/http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* One more takes the place of the client that has got least far, so none can lock others out.
     */
    CLIENTS_MAX = 16,
    IDLE_S_MAX = 10
};

struct http_server {
    struct MHD_Daemon *daemon;
    http_handler *handle;
    void *context;
    struct MHD_Connection *clients[CLIENTS_MAX]; /* Oldest first. */
    size_t client_count;
};

/* The oldest client that has not even asked, else the oldest. */
static struct MHD_Connection *least_missed(const struct http_server *server)
{
    for (size_t i = 0; i < server->client_count; i++) {
        if (!MHD_get_connection_info(server->clients[i], MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)) {
            return server->clients[i];
        }
    }
    return server->clients[0];
}

static void forget(struct http_server *server, const struct MHD_Connection *client)
{
    size_t kept = 0;
    for (size_t i = 0; i < server->client_count; i++) {
        if (server->clients[i] != client) {
            server->clients[kept++] = server->clients[i];
        }
    }
    server->client_count = kept;
}

static void track(void *context, struct MHD_Connection *client, void **unused,
                  enum MHD_ConnectionNotificationCode event)
{
    (void)unused;
    struct http_server *server = context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        forget(server, client);
        return;
    }
    if (server->client_count == CLIENTS_MAX) {
        struct MHD_Connection *dropped = least_missed(server);
        shutdown(MHD_get_connection_info(dropped, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                 SHUT_RDWR);
        forget(server, dropped);
    }
    server->clients[server->client_count++] = client;
}

/* NOLINTBEGIN(readability-non-const-parameter): the library gives the signature. */
static enum MHD_Result answer(void *context, struct MHD_Connection *client, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **state)
{
    (void)version, (void)upload, (void)upload_bytes, (void)state;
    const struct http_server *server = context;
    struct buffer body = {0};
    enum http_code code = HTTP_BAD_METHOD;
    if (strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0) {
        code = server->handle(server->context, path, &body);
    }
    struct MHD_Response *response =
        body.failed ? NULL
                    : MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_COPY);
    buffer_fini(&body);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    /* A response that is queued at the first call for a request also closes the connection. */
    enum MHD_Result result = MHD_queue_response(client, code, response);
    MHD_destroy_response(response);
    return result;
}
/* NOLINTEND(readability-non-const-parameter) */

enum status http_create(int listener, http_handler *handle, void *context, struct http_server **out,
                        struct error *err)
{
    struct http_server *server = *out = malloc(sizeof *server);
    if (server == NULL) {
        close(listener);
        return FAIL_NO_MEMORY(err);
    }
    *server = (struct http_server){.handle = handle, .context = context};
    server->daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, server,
                         MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_TIMEOUT,
                         IDLE_S_MAX, MHD_OPTION_NOTIFY_CONNECTION, track, server, MHD_OPTION_END);
    return server->daemon == NULL ? FAIL_ERRNO(err, STATUS_IO, "cannot serve HTTP") : STATUS_OK;
}

void http_destroy(struct http_server *server)
{
    if (server != NULL) {
        MHD_stop_daemon(server->daemon);
        free(server);
    }
}
