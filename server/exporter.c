#include "server/exporter.h"

#include "common/base/budget.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/ticker.h"
#include "common/http/http_server.h"
#include "common/http/prometheus.h"
#include "server/metrics.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    STALL_MS_MAX = 5000,
    DISK_INTERVAL_MS = 1000
};

struct exporter {
    const struct service *service;
    struct io_thread *const *threads;
    struct http_server *http;
    uint64_t created_ms;
    _Atomic uint64_t ticked_ms, disk_free_bytes;

    /* A disk that hangs must not hold up the health check, so it is asked on a thread apart. */
    struct ticker disk;
};

static void measure_disk(void *context)
{
    struct exporter *exporter = context;
    struct statvfs disk;
    bool is_there = statvfs(exporter->service->settings->resolved_root, &disk) == 0;
    exporter->disk_free_bytes = is_there ? (uint64_t)disk.f_bavail * disk.f_frsize : 0;
}

static uint64_t stalled_ms(const struct exporter *exporter)
{
    uint64_t oldest_ms = exporter->ticked_ms;
    for (size_t i = 0; i < exporter->service->settings->threads; i++) {
        uint64_t ticked_ms = io_thread_ticked_ms(exporter->threads[i]);
        oldest_ms = MIN_OF(oldest_ms, ticked_ms);
    }
    return clock_ms() - MAX_OF(oldest_ms, exporter->created_ms);
}

static enum http_code serve_health(const struct exporter *exporter, struct buffer *body)
{
    uint64_t duration_ms = stalled_ms(exporter);
    if (duration_ms > STALL_MS_MAX) {
        buffer_printf(body, "a loop has been stuck for %s\n", text_duration(duration_ms).text);
        return HTTP_UNAVAILABLE;
    }
    buffer_printf(body, "ok\n");
    return HTTP_OK;
}

static enum http_code serve_metrics(const struct exporter *exporter, struct buffer *body)
{
    const struct service *service = exporter->service;
    struct vitals vitals = {.stalled_ms = stalled_ms(exporter),
                            .memory_bytes = budget_resident_bytes(),
                            .memory_limit_bytes = service->budget->limit_bytes,
                            .disk_free_bytes = exporter->disk_free_bytes};
    for (size_t i = 0; i < service->settings->threads; i++) {
        vitals.connections += io_thread_connections(exporter->threads[i]);
        traffic_merge(&vitals.traffic, io_thread_traffic(exporter->threads[i]));
    }
    metrics_write(&vitals, service->jobs, body);
    return HTTP_OK;
}

static void serve(void *exporter, const struct http_request *request, struct http_reply *reply)
{
    if (!http_only_reads(request)) {
        http_refuse_method(reply, "GET, HEAD");
    } else if (strcmp(request->path, "/healthz") == 0) {
        reply->code = serve_health(exporter, &reply->body);
    } else if (strcmp(request->path, "/metrics") == 0) {
        reply->type = PROMETHEUS_TYPE;
        reply->code = serve_metrics(exporter, &reply->body);
    } else {
        http_fail(reply, HTTP_NOT_FOUND, "try /metrics or /healthz");
    }
}

enum status exporter_create(int listener, const struct service *service,
                            struct io_thread *const *threads, struct exporter **out,
                            struct error *err)
{
    struct exporter *exporter = *out = calloc(1, sizeof *exporter);
    if (exporter == NULL) {
        close(listener);
        return FAIL_NO_MEMORY(err);
    }
    exporter->service = service;
    exporter->threads = threads;
    exporter->created_ms = clock_ms();
    exporter->disk = (struct ticker){measure_disk, exporter, .pause_ms = DISK_INTERVAL_MS};
    measure_disk(exporter);
    struct http_options options = http_monitoring_options(exporter, serve);
    TRY(http_create(listener, &options, &exporter->http, err));
    return ticker_start(&exporter->disk, "sherd-statvfs", err);
}

void exporter_tick(struct exporter *exporter)
{
    if (exporter != NULL) {
        exporter->ticked_ms = clock_ms();
    }
}

void exporter_destroy(struct exporter *exporter)
{
    if (exporter == NULL) {
        return;
    }
    http_destroy(exporter->http);
    ticker_stop(&exporter->disk);
    free(exporter);
}
