/* serve_metrics.h: what `trainer serve` counts, and its page for Prometheus. Any thread. */
#pragma once

#include "common/base/thread.h"
#include "common/http/http_server.h"
#include "trainer/serve/live_model.h"

enum route_kind {
    ROUTE_OTHER,
    ROUTE_PREDICT,
    ROUTE_EMBED,
    ROUTE_INFER,
    ROUTE_KIND_COUNT
};

enum {
    SERVE_LATENCY_BOUNDS = 14,
    SERVE_CODE_COUNT = 9
};

/* Of the field and the column of one name. It outlives the models that have them. */
struct input_counts {
    const char *name;
    bool is_field, is_column;
    uint64_t values, unseen, absences;
};

/* Starts as {0}, with serve_metrics_init. */
struct serve_metrics {
    struct route_counts {
        _Atomic uint64_t buckets[SERVE_LATENCY_BOUNDS + 1];
        _Atomic uint64_t duration_ns, failures[SERVE_CODE_COUNT];
    } routes[ROUTE_KIND_COUNT];
    struct monitor monitor; /* For the rest. */
    uint64_t rows, bad_rows;
    void *inputs; /* Of struct input_counts, as a tree of tsearch. */
};

void serve_metrics_init(struct serve_metrics *metrics);
void serve_metrics_fini(struct serve_metrics *metrics);

void serve_metrics_count(struct serve_metrics *metrics, enum route_kind route, enum http_code code,
                         double duration_s);
/* Under the lock. NULL if out of memory. */
struct input_counts *serve_metrics_input(struct serve_metrics *metrics, const char *name);

void serve_metrics_write(struct serve_metrics *metrics, struct live_model_stats model,
                         struct http_stats http, struct buffer *out);
