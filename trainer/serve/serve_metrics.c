#include "trainer/serve/serve_metrics.h"

#include "common/base/budget.h"
#include "common/base/clock.h"
#include "common/http/prometheus.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define METRICS(X)                                                                                 \
    X(request_duration_seconds, histogram, "From a request's first line to its reply.")            \
    X(request_failures_total, counter, "Requests that were answered with an error.")               \
    X(rows_total, counter, "Rows in the requests that were answered, bad ones included.")          \
    X(bad_rows_total, counter, "Rows that got no score.")                                          \
    X(field_values_total, counter, "Values of a field in the rows that were scored.")              \
    X(field_unseen_values_total, counter, "Those for which the model had no row.")                 \
    X(field_unseen_ratio, gauge, "Their share since the server started.")                          \
    X(column_absent_rows_total, counter, "Rows that had no key for a column.")                     \
    X(connections, gauge, "Open connections.")                                                     \
    X(dropped_connections_total, counter, "Connections that were too slow, or gave way.")          \
    X(memory_bytes, gauge, "Resident memory.")                                                     \
    X(model_step, gauge, "The step of the checkpoint that is served.")                             \
    X(model_age_seconds, gauge, "Time since that checkpoint was saved.")                           \
    X(model_stale, gauge, "1 if the last try to follow the job has failed.")                       \
    X(model_updates_total, counter, "Checkpoints that were taken, or could not be.")               \
    X(table_rows, gauge, "Ids that have a row in the model.")                                      \
    X(table_bytes, gauge, "Memory of those rows, or of their cache.")                              \
    X(row_cache_total, counter, "Lookups of remote rows.")

#define AS_ENUM(name, type, help) METRIC_##name,
#define AS_ROW(name, type, help) {"sherd_serve_" #name, #type, help},

enum metric {
    METRICS(AS_ENUM) METRIC_COUNT
};

static const struct prometheus_metric all_metrics[] = {METRICS(AS_ROW)};

static const double latency_bounds_s[SERVE_LATENCY_BOUNDS] = {
    0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5};

static const enum http_code failure_codes[SERVE_CODE_COUNT] = {
    HTTP_BAD_REQUEST, HTTP_UNAUTHORIZED, HTTP_FORBIDDEN, HTTP_NOT_FOUND,  HTTP_BAD_METHOD,
    HTTP_TOO_LARGE,   HTTP_BAD_ENCODING, HTTP_FAILED,    HTTP_UNAVAILABLE};

static const char *const route_names[ROUTE_KIND_COUNT] = {[ROUTE_PREDICT] = "predict",
                                                          [ROUTE_EMBED] = "embed",
                                                          [ROUTE_INFER] = "infer",
                                                          [ROUTE_OTHER] = "other"};

void serve_metrics_init(struct serve_metrics *metrics)
{
    monitor_init(&metrics->monitor);
}

void serve_metrics_fini(struct serve_metrics *metrics)
{
    tdestroy(metrics->inputs, free);
    monitor_fini(&metrics->monitor);
}

void serve_metrics_count(struct serve_metrics *metrics, enum route_kind route, enum http_code code,
                         double duration_s)
{
    struct route_counts *counts = &metrics->routes[route];
    counts->buckets[prometheus_bucket(latency_bounds_s, SERVE_LATENCY_BOUNDS, duration_s)]++;
    counts->duration_ns += (uint64_t)(duration_s * 1e9);
    for (size_t i = 0; code != HTTP_OK && i < SERVE_CODE_COUNT; i++) {
        counts->failures[i] += failure_codes[i] == code;
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct input_counts *)a)->name, ((const struct input_counts *)b)->name);
}

struct input_counts *serve_metrics_input(struct serve_metrics *metrics, const char *name)
{
    size_t size = strlen(name) + 1;
    struct input_counts *fresh = malloc(sizeof *fresh + size);
    if (fresh == NULL) {
        return NULL;
    }
    *fresh = (struct input_counts){.name = memcpy(fresh + 1, name, size)};
    struct input_counts **found = tsearch(fresh, &metrics->inputs, compare_names);
    if (found == NULL || *found != fresh) {
        free(fresh);
    }
    return found == NULL ? NULL : *found;
}

static void add(struct prometheus_page *page, enum metric metric, uint64_t value)
{
    prometheus_add(page, metric, (double)value);
}

static void add_with(struct prometheus_page *page, enum metric metric, const char *key,
                     const char *label, double value)
{
    size_t label_size = page->labels.size;
    prometheus_label(page, key, label);
    prometheus_add(page, metric, value);
    page->labels.size = label_size;
}

static void add_route(struct prometheus_page *page, const char *name,
                      const struct route_counts *counts)
{
    prometheus_label(page, "route", name);
    prometheus_add_histogram(page, METRIC_request_duration_seconds, latency_bounds_s,
                             SERVE_LATENCY_BOUNDS, counts->buckets,
                             (double)counts->duration_ns / 1e9);
    for (size_t i = 0; i < SERVE_CODE_COUNT; i++) {
        char code[16];
        snprintf(code, sizeof code, "%d", (int)failure_codes[i]);
        add_with(page, METRIC_request_failures_total, "code", code, (double)counts->failures[i]);
    }
    page->labels.size = 0;
}

/* The counts are copied, so that no request waits while they are printed. */
static void copy_input(const void *node, VISIT visit, void *copies)
{
    if (visit == postorder || visit == leaf) {
        buffer_append(copies, *(const struct input_counts *const *)node,
                      sizeof(struct input_counts));
    }
}

static void add_input(struct prometheus_page *page, const struct input_counts *input)
{
    if (input->is_field) {
        double values = (double)input->values;
        double unseen = (double)input->unseen;
        add_with(page, METRIC_field_values_total, "field", input->name, values);
        add_with(page, METRIC_field_unseen_values_total, "field", input->name, unseen);
        add_with(page, METRIC_field_unseen_ratio, "field", input->name, unseen / MAX_OF(values, 1));
    }
    if (input->is_column) {
        add_with(page, METRIC_column_absent_rows_total, "column", input->name,
                 (double)input->absences);
    }
}

static void add_rows(struct prometheus_page *page, struct serve_metrics *metrics)
{
    struct buffer copies = {0};
    monitor_lock(&metrics->monitor);
    uint64_t rows = metrics->rows;
    uint64_t bad_rows = metrics->bad_rows;
    twalk_r(metrics->inputs, copy_input, &copies);
    monitor_unlock(&metrics->monitor);
    add(page, METRIC_rows_total, rows);
    add(page, METRIC_bad_rows_total, bad_rows);
    for (size_t at = 0; at < copies.size; at += sizeof(struct input_counts)) {
        add_input(page, (const void *)(copies.data + at));
    }
    page->labels.failed |= copies.failed;
    buffer_fini(&copies);
}

static void add_model(struct prometheus_page *page, const struct live_model_stats *model)
{
    add(page, METRIC_model_step, model->step);
    double age_us = (double)clock_wall_us() - (double)model->saved_at_us;
    prometheus_add(page, METRIC_model_age_seconds, MAX_OF(age_us, 0) / 1e6);
    add(page, METRIC_model_stale, model->is_stale);
    add_with(page, METRIC_model_updates_total, "kind", "incremental", (double)model->increments);
    add_with(page, METRIC_model_updates_total, "kind", "full", (double)model->full_loads);
    add_with(page, METRIC_model_updates_total, "kind", "failed", (double)model->failed_updates);
    add(page, METRIC_table_rows, model->table_rows);
    add(page, METRIC_table_bytes, model->table_bytes);
    add_with(page, METRIC_row_cache_total, "result", "hit", (double)model->cache_hits);
    add_with(page, METRIC_row_cache_total, "result", "miss", (double)model->cache_misses);
}

void serve_metrics_write(struct serve_metrics *metrics, struct live_model_stats model,
                         struct http_stats http, struct buffer *out)
{
    struct prometheus_page page = {.metrics = all_metrics, .count = METRIC_COUNT};
    for (size_t route = 0; route < ROUTE_KIND_COUNT; route++) {
        add_route(&page, route_names[route], &metrics->routes[route]);
    }
    add_rows(&page, metrics);
    add(&page, METRIC_connections, http.connections);
    add_with(&page, METRIC_dropped_connections_total, "cause", "slow", (double)http.timed_out);
    add_with(&page, METRIC_dropped_connections_total, "cause", "crowded", (double)http.crowded_out);
    add(&page, METRIC_memory_bytes, budget_resident_bytes());
    add_model(&page, &model);
    prometheus_finish(&page, out);
}
