#include "trainer/serve/model_server.h"

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/wire/listener.h"
#include "trainer/serve/request_scorer.h"
#include "trainer/serve/routes.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    TICK_MS = 50,
    /* Longer than the 60 s of most load balancers, so that they are the ones to close. */
    IDLE_MS = 75000,
    /* For checkpoints, parameter servers and the port of --metrics. */
    SPARE_FILES = 256,
    SPARE_FILES_A_THREAD = 4
};

struct model_server {
    const struct model_server_options *options;
    struct routes_context routes;
    struct http_server *http, *monitor;
    struct address_text address;
};

static size_t fit_connections(const struct model_server_options *options)
{
    size_t files = listener_raise_file_limit();
    size_t spare = SPARE_FILES + SPARE_FILES_A_THREAD * options->threads;
    size_t most = http_connections_within(files > spare ? files - spare : 0);
    if (most < options->connections_max) {
        log_warning("the limit of %zu open files leaves room for only %zu connections", files,
                    most);
    }
    return MIN_OF(most, options->connections_max);
}

static enum status start_http(struct model_server *server, struct error *err)
{
    const struct model_server_options *options = server->options;
    struct access *access = &server->routes.access;
    int listener = -1;
    enum status status = access_open(access, &options->access, &listener, err);
    if (status != STATUS_OK) {
        if (listener >= 0) {
            close(listener);
        }
        return status;
    }
    server->address = listener_address(listener);
    struct http_options http = {.threads = options->threads,
                                .connections_max = fit_connections(options),
                                .body_bytes_max = options->body_bytes_max,
                                .patience_ms = options->patience_ms,
                                .idle_ms = IDLE_MS,
                                .certificate = (const char *)access->certificate.data,
                                .key = (const char *)access->key.data,
                                .context = &server->routes,
                                .admit = routes_admit,
                                .answer = routes_answer,
                                .count = routes_count};
    status = http_create(listener, &http, &server->http, err);
    if (status == STATUS_INVALID) {
        return FAIL_WRAP(err, status,
                         "--tls-key must be the key of --tls-cert, and have no passphrase");
    }
    server->routes.http = server->http;
    return status;
}

static enum status start_monitor(struct model_server *server, struct error *err)
{
    int listener = -1;
    enum status status = listener_open(server->options->metrics, NULL, &listener, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "--metrics");
    }
    log_info("metrics are at http://%s/metrics", listener_address(listener).text);
    struct http_options http = http_monitoring_options(&server->routes, routes_answer_monitor);
    return http_create(listener, &http, &server->monitor, err);
}

/* The ports open first: a wrong flag must not wait for a long load, nor a probe fail during it. */
static enum status start(struct model_server *server, struct error *err)
{
    TRY(start_http(server, err));
    if (server->options->metrics != NULL) {
        TRY(start_monitor(server, err));
    }
    systemd_say_status("loading the model");
    struct live_model_options options = server->options->model;
    options.destroy_scratch = request_scorer_destroy;
    struct live_model *model;
    TRY(live_model_open(&options, &model, err));
    server->routes.model = model;

    if (server->options->prints_json) {
        json_print(JSON_MEMBERS({"event", json_text("listening")},
                                {"address", json_text(server->address.text)},
                                {"step", json_count(live_model_stats(model).step)}));
    } else {
        printf("listening on %s\n", server->address.text);
        fflush(stdout);
    }
    systemd_say_ready();
    return STATUS_OK;
}

static void wait_for_stop(struct model_server *server)
{
    char shown[ERROR_MESSAGE_BYTES] = "";
    while (!*server->options->model.stop) {
        live_model_check(server->routes.model);
        struct live_model_stats stats = live_model_stats(server->routes.model);
        char status[sizeof shown];
        snprintf(status, sizeof status, "serving step %" PRIu64 " on %s%s", stats.step,
                 server->address.text, stats.is_stale ? "; it cannot follow the job" : "");
        if (strcmp(status, shown) != 0) {
            systemd_say_status(strcpy(shown, status));
        }
        clock_sleep_ms(TICK_MS);
    }
}

enum status model_server_run(const struct model_server_options *options, struct error *err)
{
    struct model_server server = {
        .options = options,
        .routes = {.model_name = options->model.job->name, .rows_max = options->rows_max}};
    serve_metrics_init(&server.routes.metrics);
    enum status status = start(&server, err);
    if (status == STATUS_OK) {
        wait_for_stop(&server);
        systemd_say_stopping();
        log_info("stopping once the requests in hand are answered");
        http_drain(server.http);
    }
    http_destroy(server.monitor);
    http_destroy(server.http);
    if (!live_model_close(server.routes.model)) {
        /* The update still uses the job, which the caller would free. Nothing is unsaved. */
        log_info("not waiting for the update in hand");
        _exit(0);
    }
    serve_metrics_fini(&server.routes.metrics);
    access_fini(&server.routes.access);
    return status == STATUS_CANCELLED ? STATUS_OK : status;
}
