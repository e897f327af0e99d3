/* live_model.h: the model that a server scores with, while a thread of its own follows the job's
 * checkpoints. A view is one step's model, and stays so until it is released. Any thread; each view
 * belongs to one thread at a time. */
#pragma once

#include "common/table/table.h"
#include "trainer/model/checkpoint_selector.h"
#include "trainer/model/setup.h"

struct live_model;

struct live_model_options {
    /* Says where the checkpoints lie; the model comes from their own settings. It must outlive the
     * model. */
    const struct job *job;
    struct checkpoint_selector selector;
    bool is_pinned;           /* Keeps the first checkpoint. */
    bool has_remote_rows;     /* The rows stay on the job's servers. It does not follow. */
    uint64_t cache_bytes;     /* For those rows; 0 for the default. */
    const _Atomic bool *stop; /* Once it is true, live_model_open ends with STATUS_CANCELLED. */
    void (*destroy_scratch)(void *scratch); /* Called on any thread, never with NULL. */
};

/* Returns once the first checkpoint is loaded. */
MUST_USE enum status live_model_open(const struct live_model_options *options,
                                     struct live_model **out, struct error *err);
/* All views must have been released. It takes NULL. False if an update does not end soon: nothing
 * is then freed, and the job stays in use. */
bool live_model_close(struct live_model *model);
/* For the thread that opened it to call often. A read from a hung file system cannot time out, so
 * this tells of an update that has stopped in its tracks. */
void live_model_check(struct live_model *model);

struct model_view {
    const struct setup *setup; /* Its job has the checkpoint's data and model settings. */
    const float *dense;        /* [setup->parameters.dense_floats] */
    uint64_t step;
    /* The caller's, for what it builds from `setup`, such as a compiled program. It is NULL in a
     * new view. Views are used again, and keep it for as long as their `setup` is served. */
    void *scratch;
};

/* It never waits for an update, and fails only for want of memory. An update waits for the views of
 * the step before it, so hold one while scoring, and not while waiting for a client. */
MUST_USE enum status live_model_acquire(struct live_model *model, struct model_view **view,
                                        struct error *err);
void live_model_release(struct model_view *view);

/* Fills rows[t].values for each of the features' tables, as READ_MARKED does: an id with no row
 * gives a NaN and then zeros. Only remote rows can fail, with STATUS_UNAVAILABLE. */
MUST_USE enum status live_model_read(struct model_view *view, const struct rows *rows,
                                     struct error *err);

struct live_model_stats {
    uint64_t step;
    uint64_t saved_at_us; /* Since 1970: the model's age counts from it. */
    uint64_t table_rows;
    uint64_t table_bytes;              /* In this process: the rows, or their cache. */
    uint64_t increments, full_loads;   /* The updates that have been applied. */
    uint64_t failed_updates;           /* Tries that have failed. */
    bool is_stale;                     /* The last has, one hangs, or remote rows are away. */
    uint64_t cache_hits, cache_misses; /* Of remote rows. */
};

struct live_model_stats live_model_stats(struct live_model *model);
