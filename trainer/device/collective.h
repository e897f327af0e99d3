/* collective.h: the arrays that a device keeps between steps, and how devices combine them. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>

struct device;

enum {
    DEVICE_TAIL_FLOATS = 8,
    COMMUNICATOR_ID_BYTES = 128
};

enum device_array {
    ARRAY_GRADIENT, /* The dense gradient, then DEVICE_TAIL_FLOATS that steps leave alone. */
    ARRAY_MODEL     /* The dense parameters, then their optimizer's state. */
};

/* Counted in floats. */
struct span {
    enum device_array array;
    size_t offset, count;
};

enum collective_kind {
    COLLECTIVE_ALL_REDUCE, /* Every rank's span becomes the sum. */
    COLLECTIVE_REDUCE,     /* The root's span becomes the sum. */
    COLLECTIVE_BROADCAST   /* Every rank's span becomes the root's. */
};

struct collective {
    enum collective_kind kind;
    struct span span;
    size_t root;
};

/* Plain bytes, which may be sent to another machine. */
struct communicator_id {
    char bytes[COMMUNICATOR_ID_BYTES];
};

/* A device that waits for its peers keeps calling `check`, and gives up with its first failure. */
struct patience {
    enum status (*check)(const struct patience *patience, struct error *err);
};

/* Looks after a place that has waited a while. Any failure ends the wait. Until `has_arrived`, the
 * place waits for others of its own process. After that, STATUS_AGAIN says that a live trainer has
 * yet to come, so the time does not count against the timeout. Any place's thread. */
struct lookout {
    enum status (*look)(void *context, bool has_arrived, struct error *err);
    void *context;
};

/* After a failure, only `disconnect` may follow. One thread makes all calls from `connect` to
 * `disconnect`, since NCCL keeps pointers into the local storage of the thread that calls it. */
struct collective_ops {
    enum status (*make_id)(struct communicator_id *id, struct error *err);
    /* Returns once all ranks have connected. */
    enum status (*connect)(struct device *device, const struct communicator_id *id, size_t ranks,
                           size_t rank, const struct patience *patience, struct error *err);
    /* All ranks pass the same list. Returns once this rank's part is complete, and with it any
     * step that was queued before. */
    enum status (*run)(struct device *device, const struct collective *list, size_t count,
                       const struct patience *patience, struct error *err);
    /* Lets data that is on its way reach the peers while patience lasts, and then abandons all
     * work. Does nothing if the device is not connected. */
    void (*disconnect)(struct device *device, const struct patience *patience);
};
