/* traffic.h: counts of the requests that one loop has served. Only that loop's thread writes them,
 * so counting takes no lock and no atomic addition. Any thread may read them. */
#pragma once

#include "common/wire/message.h"

#include <stdatomic.h>

enum {
    LATENCY_BOUNDS = 12
};

extern const double latency_bounds_s[LATENCY_BOUNDS];

/* Starts as {0}. */
struct traffic {
    struct type_traffic {
        _Atomic uint64_t buckets[LATENCY_BOUNDS + 1]; /* The last has no bound. */
        _Atomic uint64_t duration_ns, failures;
    } types[MESSAGE_TYPE_COUNT]; /* Unknown types count as type 0. */
    _Atomic uint64_t received_bytes, sent_bytes;
};

static inline void traffic_add(_Atomic uint64_t *counter, uint64_t amount)
{
    uint64_t sum = atomic_load_explicit(counter, memory_order_relaxed) + amount;
    atomic_store_explicit(counter, sum, memory_order_relaxed);
}

void traffic_count_reply(struct traffic *traffic, uint64_t type, double duration_s, bool has_failed,
                         size_t bytes);
/* `sum` belongs to the calling thread. */
void traffic_merge(struct traffic *sum, const struct traffic *part);
