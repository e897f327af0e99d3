/* staging.h: a training step of many slices, which many threads prepare for a GPU.
 *
 * A slice is a batch with ids of its own, and keeps its own batch norm, dropout masks, clipping and
 * in-batch negatives. The ids of different slices may be copies of one distinct id. Only the
 * distinct ids' rows cross the bus: the GPU hands each to its copies, and sums their gradients.
 *
 * A step lies in one slot of a ring of pinned memory, so one is filled while another runs. */
#pragma once

#include "common/base/error.h"
#include "trainer/job/batch.h"

#include <stdbool.h>

struct device;

enum {
    RING_SLOTS = 2
};

#define NO_COPY UINT32_MAX

/* One of a list of the copies of a distinct id. A table's copies are counted slice after slice. */
struct id_copy {
    uint32_t id;   /* In that count. */
    uint32_t next; /* Its index in `copies`, or NO_COPY. */
};

/* Pinned memory. The caller fills in all but the gradients. */
struct staged_table {
    float *rows;            /* [distinct ids][width] */
    const float *gradients; /* Likewise, once the step has finished. */
    uint32_t *first_copies; /* [distinct ids]: where each one's list starts in `copies`. */
    struct id_copy *copies; /* [the ids of all slices] */
};

/* These go in order, and may run on any thread while the device works on another slot. The rows may
 * be filled in last, up to the step's `begin`. */
struct staging_ops {
    /* For at least one slice, none of them empty, with distinct[table] ids in all. False if the
     * slot needs `reserve`. */
    bool (*lay_out)(struct device *device, size_t slot, const struct batch *const *slices,
                    size_t count, const size_t *distinct);
    /* Only on the device's own thread, between steps. */
    enum status (*reserve)(struct device *device, size_t slot, struct error *err);
    struct staged_table (*table)(const struct device *device, size_t slot, size_t table);
    /* Copies and indexes one slice. Different slices may be packed at once. */
    void (*pack)(const struct device *device, size_t slot, size_t slice, const struct batch *batch,
                 uint64_t random_key);
    /* Queues the copy of all but the rows. */
    enum status (*upload)(const struct device *device, size_t slot, struct error *err);
};
