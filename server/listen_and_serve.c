/* The main thread accepts, and hands each socket to the loop with the fewest. One listening
 * socket, rather than one for each loop, means that a second server cannot share the port. */
#include "server/listen_and_serve.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/client/peer_link.h"
#include "common/wire/listener.h"
#include "server/exporter.h"
#include "server/io_thread.h"
#include "server/shutdown.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TICK_MS = 50,
};

struct server {
    struct service service;
    int listener;
    struct shutdown shutdown;
    struct task_pool appliers;
    struct io_thread **threads;
    size_t thread_count;
    struct acceptor acceptor;
    struct tls_context *client_tls; /* For calls to other servers. */
    struct dialer dialer;
    struct budget budget;
    struct exporter *exporter;
    uint64_t alive_ms;
};

static enum status start_exporter(struct server *server, struct error *err)
{
    int listener = -1;
    enum status status = listener_open(server->service.settings->metrics, NULL, &listener, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "--metrics");
    }
    log_info("metrics are at http://%s/metrics", listener_address(listener).text);
    return exporter_create(listener, &server->service, server->threads, &server->exporter, err);
}

static void wake_threads(void *context)
{
    const struct server *server = context;
    for (size_t i = 0; i < server->thread_count; i++) {
        io_thread_wake(server->threads[i]);
    }
}

static enum status start(struct server *server, struct error *err)
{
    const struct server_settings *settings = server->service.settings;
    shutdown_catch_signals();
    TRY(acceptor_init(&server->acceptor, settings->max_connections, settings->secret_file.local,
                      err));
    bool may_be_public = settings->insecure || server->acceptor.tls != NULL;
    const char *risk =
        "read and change the tables; pass --secret-file, or --insecure if you trust the network";
    TRY(listener_open(settings->listen, may_be_public ? NULL : risk, &server->listener, err));
    if (!may_be_public) {
        TRY(acceptor_restrict_to_own_user(&server->acceptor, server->listener, err));
    }

    budget_init(&server->budget, settings->memory);
    server->service.budget = &server->budget;
    TRY(task_pool_init(&server->appliers, settings->threads, "sherd-apply", err));
    TRY(tls_context_for_client(server->acceptor.tls, &server->client_tls, err));
    server->dialer = peer_link_dialer(server->client_tls);
    struct shard_host host = {.root = settings->resolved_root,
                              .wake = wake_threads,
                              .context = server,
                              .budget = &server->budget,
                              .appliers = &server->appliers,
                              .dialer = &server->dialer};
    server->service.jobs = jobs_create(&host);
    server->threads = calloc(settings->threads, sizeof(struct io_thread *));
    if (server->service.jobs == NULL || server->threads == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < settings->threads; i++) {
        enum status status =
            io_thread_create(&server->service, &server->acceptor, &server->threads[i], err);
        server->thread_count += server->threads[i] != NULL;
        TRY(status);
    }
    if (settings->metrics != NULL) {
        TRY(start_exporter(server, err));
    }

    printf("listening on %s\n", listener_address(server->listener).text);
    fflush(stdout);
    systemd_say_ready();
    return STATUS_OK;
}

static void accept_one(struct server *server)
{
    struct io_thread *idlest = server->threads[0];
    for (size_t i = 0; i < server->thread_count; i++) {
        size_t connections = io_thread_connections(server->threads[i]);
        idlest = connections < io_thread_connections(idlest) ? server->threads[i] : idlest;
    }
    int fd = acceptor_accept(&server->acceptor, server->listener);
    if (fd >= 0) {
        io_thread_adopt(idlest, fd);
    }
}

/* Only if every loop has come round since the last time. Saves, loads and barriers hold up none. */
static void feed_watchdog(struct server *server)
{
    uint64_t interval_ms = systemd_alive_interval_ms();
    if (interval_ms == 0 || clock_ms() - server->alive_ms < interval_ms) {
        return;
    }
    for (size_t i = 0; i < server->thread_count; i++) {
        if (io_thread_ticked_ms(server->threads[i]) <= server->alive_ms) {
            return;
        }
    }
    server->alive_ms = clock_ms();
    systemd_say_alive();
}

static enum status serve(struct server *server, struct error *err)
{
    for (uint64_t ticked_ms = 0;;) {
        int ready = poll(&(struct pollfd){server->listener, POLLIN, 0}, 1, TICK_MS);
        enum status outcome;
        if (shutdown_tick(&server->shutdown, &server->service, &outcome, err)) {
            return outcome;
        }
        if (ready > 0) {
            accept_one(server);
        }
        if (clock_ms() - ticked_ms >= TICK_MS) {
            ticked_ms = clock_ms();
            feed_watchdog(server);
            exporter_tick(server->exporter);
            if (jobs_tick(server->service.jobs, &outcome, err) &&
                server->service.settings->exit_when_done) {
                systemd_say_stopping();
                return outcome;
            }
        }
    }
}

static void stop(struct server *server)
{
    exporter_destroy(server->exporter);
    if (server->listener >= 0) {
        close(server->listener);
    }
    if (server->service.jobs != NULL) {
        jobs_stop(server->service.jobs);
    }
    for (size_t i = 0; i < server->thread_count; i++) {
        io_thread_stop(server->threads[i]);
    }
    jobs_destroy(server->service.jobs);
    task_pool_fini(&server->appliers);
    for (size_t i = 0; i < server->thread_count; i++) {
        io_thread_destroy(server->threads[i]);
    }
    free(server->threads);
    tls_context_destroy(server->client_tls);
    acceptor_fini(&server->acceptor);
}

enum status listen_and_serve(const struct server_settings *settings, struct error *err)
{
    struct server server = {.service.settings = settings, .listener = -1};
    enum status status = start(&server, err);
    if (status == STATUS_OK) {
        status = serve(&server, err);
    }
    stop(&server);
    return status;
}
