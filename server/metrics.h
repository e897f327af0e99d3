/* metrics.h: a server's figures in Prometheus's text format. docs/monitoring.md lists them. */
#pragma once

#include "server/jobs.h"
#include "server/traffic.h"

/* What is not in the jobs. */
struct vitals {
    struct traffic traffic;
    uint64_t connections;
    uint64_t stalled_ms; /* Since the slowest loop came round. */
    uint64_t memory_bytes, memory_limit_bytes;
    uint64_t disk_free_bytes;
};

/* Any thread. Out of memory, it sets out->failed. */
void metrics_write(const struct vitals *vitals, struct jobs *jobs, struct buffer *out);
