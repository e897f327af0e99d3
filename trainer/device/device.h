/* device.h: the memory and the kernels of one place. One thread at a time for each device. */
#pragma once

#include "common/base/error.h"
#include "trainer/device/collective.h"
#include "trainer/device/kernel_call.h"
#include "trainer/device/staging.h"
#include "trainer/device/update.h"
#include "trainer/job/batch.h"
#include "trainer/job/features.h"

enum {
    /* The CUDA library is built apart from the trainer. Raise this with any change to the types
     * that this header declares or includes, so that a stale library is refused. */
    DEVICE_INTERFACE = 7
};

/* What a device must hold. The pointers must outlive it. */
struct device_layout {
    const struct features *features;
    const size_t *table_widths; /* [table_count]. Any linear weights end a row. */
    size_t dense_floats;
    size_t scope_floats;   /* Of a step in which no view is of entries. */
    size_t result_columns; /* The heads, or the columns of KERNEL_OUTPUT. */
    size_t columns_max;    /* Of any view. */
    size_t rows_max;       /* Of any step. */
    size_t slices_max;     /* Of any staged step. */
    size_t ordinal;        /* Which GPU. */
    bool clips;            /* Training steps have a KERNEL_CLIP. */
    bool tf32;             /* Matrix products may round their inputs to 10 bits of mantissa. */
    bool bf16;             /* Those of training steps may round them to 7 bits. */
};

/* Host memory that stays unchanged until the step finishes. */
struct device_input {
    const struct batch *batch; /* NULL for the step that is staged in `slot`, with its rows. */
    size_t slot;
    const float *const *rows; /* For each table, [batch's ids][width]. */
    const float *dense;       /* [dense_floats]; NULL for those in ARRAY_MODEL. */
    size_t scope_floats;      /* Every view lies within so many, */
    size_t rows_max;          /* and has at most so many rows. */
    uint64_t random_key;      /* With a call's op, it decides a dropout mask. */
    bool training;            /* If so, the step has gradients, and those of rows start at 0. */
    bool gradient_stays;      /* The dense gradient is wanted in ARRAY_GRADIENT only. */
    double *seconds; /* If not NULL, the step adds the time of its i-th call to seconds[i]. */
};

/* Host memory that the device owns, valid until its next step. */
struct device_output {
    const float *logits, *scores; /* [rows][result_columns]. KERNEL_OUTPUT fills `logits`. */
    double loss_sum, weight;
    const float *const *row_gradients; /* NULL after a staged step. */
    const float *dense_gradient;
};

/* The first member of each kind of device. */
struct device {
    const struct device_ops *ops;
    bool has_bf16; /* A GPU's tensor cores take it. */
};

/* A step is `begin`, any number of `launch`, `end` and `finish`. Kernels take effect in order, but
 * may be only queued until `finish`, which waits for them and reports their failures. A step that
 * is not wanted any more needs no `finish`. */
struct device_ops {
    /* The rows' gradients and the room for entries grow in `begin`, until they are warm. */
    enum status (*create)(const struct device_layout *layout, struct device **out,
                          struct error *err);
    void (*destroy)(struct device *device);

    enum status (*begin)(struct device *device, const struct device_input *input,
                         struct error *err);
    void (*launch)(struct device *device, const struct kernel_call *call);
    enum status (*end)(struct device *device, struct error *err);
    enum status (*finish)(struct device *device, struct device_output *output, struct error *err);

    /* The rest is for replicas, and the CPU device has none of it. These four come between one
     * step's `end` and the next one's `begin`. */

    /* Allocates ARRAY_MODEL, as zeros. */
    enum status (*hold_model)(struct device *device, size_t floats, struct error *err);
    /* NULL writes zeros. May only be queued, so read something before writing a span again. */
    enum status (*write)(struct device *device, struct span span, const float *values,
                         struct error *err);
    /* `values` is host memory, valid until the span is next written, read or computed. */
    enum status (*read)(struct device *device, struct span span, const float **values,
                        struct error *err);
    /* Updates ARRAY_MODEL from ARRAY_GRADIENT. May only be queued. */
    enum status (*update)(struct device *device, const struct update *update, struct error *err);
    const struct collective_ops *collectives;
    const struct staging_ops *staging;
};

/* Runs each kernel at once, on the calling thread. */
extern const struct device_ops cpu_device_ops;

/* Loads the CUDA library, which stays loaded: the file that SHERD_CUDA_LIBRARY names, or else
 * libsherd_cuda.so beside the executable or on the library path. Any thread. */
MUST_USE enum status device_load_cuda(const struct device_ops **ops, struct error *err);
