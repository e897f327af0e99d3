#include "server/traffic.h"

#include "common/http/prometheus.h"

const double latency_bounds_s[LATENCY_BOUNDS] = {0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03,
                                                 0.1,    0.3,    1,     10,    60,   600};

void traffic_count_reply(struct traffic *traffic, uint64_t type, double duration_s, bool has_failed,
                         size_t bytes)
{
    struct type_traffic *counts = &traffic->types[type < MESSAGE_TYPE_COUNT ? type : 0];
    size_t bucket = prometheus_bucket(latency_bounds_s, LATENCY_BOUNDS, duration_s);
    traffic_add(&counts->buckets[bucket], 1);
    traffic_add(&counts->duration_ns, (uint64_t)(duration_s * 1e9));
    traffic_add(&counts->failures, has_failed);
    traffic_add(&traffic->sent_bytes, bytes);
}

void traffic_merge(struct traffic *sum, const struct traffic *part)
{
    for (size_t type = 0; type < MESSAGE_TYPE_COUNT; type++) {
        const struct type_traffic *counts = &part->types[type];
        for (size_t bucket = 0; bucket <= LATENCY_BOUNDS; bucket++) {
            traffic_add(&sum->types[type].buckets[bucket], counts->buckets[bucket]);
        }
        traffic_add(&sum->types[type].duration_ns, counts->duration_ns);
        traffic_add(&sum->types[type].failures, counts->failures);
    }
    traffic_add(&sum->received_bytes, part->received_bytes);
    traffic_add(&sum->sent_bytes, part->sent_bytes);
}
