/* prometheus.h: a page of metrics in Prometheus's text format. One thread for each page. */
#pragma once

#include "common/base/memory.h"

#define PROMETHEUS_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum {
    PROMETHEUS_METRICS_MAX = 64
};

struct prometheus_metric {
    const char *name, *type, *help;
};

/* The owner sets the first two, and zeroes the rest. The format wants all samples of a metric
 * together, so each gathers its own. */
struct prometheus_page {
    const struct prometheus_metric *metrics;
    size_t count;
    struct buffer samples[PROMETHEUS_METRICS_MAX];
    struct buffer labels; /* Of the next samples. Lower its size to drop the last ones. */
};

/* Percent-encodes what is not printable text, and so '%' too: two names never share a label. */
void prometheus_label(struct prometheus_page *page, const char *key, const char *value);
void prometheus_add(struct prometheus_page *page, size_t metric, double value);

/* `buckets` has one more than `bounds`, for what lies above them all. They are not cumulative. */
void prometheus_add_histogram(struct prometheus_page *page, size_t metric, const double *bounds,
                              size_t bound_count, const _Atomic uint64_t *buckets, double sum);

static inline size_t prometheus_bucket(const double *bounds, size_t bound_count, double value)
{
    size_t bucket = 0;
    while (bucket < bound_count && value > bounds[bucket]) {
        bucket++;
    }
    return bucket;
}

/* Appends the page, and frees its buffers. */
void prometheus_finish(struct prometheus_page *page, struct buffer *out);
