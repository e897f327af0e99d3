/* batch_storage.h: the writable arrays behind a struct batch. Only data/ writes them. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/batch.h"
#include "trainer/job/features.h"

/* In retrieval, each row's item. */
struct batch_items {
    uint64_t *ids, *distinct; /* [capacity] */
    uint32_t *slots;          /* [capacity], in `distinct`. */
    /* Only where there are candidates: the items that each row's query has met, before any
     * max_length. */
    struct buffer histories; /* Of uint64_t. */
    size_t *history_starts;  /* [capacity + 1] */
};

struct batch_storage {
    struct batch batch; /* First, so that a batch leads to its storage. */
    size_t capacity;    /* In rows. */
    float *labels;      /* [capacity][label_count] */
    float *weights;     /* [capacity] */
    bool *skipped;      /* [capacity] */
    float *dense;       /* [capacity][dense_count] */
    float *encoded;     /* The batch's `dense`, if the features have `dense_starts`. */
    uint32_t *offsets;  /* [field_count][offset_stride]; each field's first is always 0. */
    size_t offset_stride;
    struct buffer slots, values, ids; /* Each has room for all entries. */
    struct batch_field *fields;
    struct batch_table *tables;
    struct batch_items items;
    struct buffer kept_text;
    struct buffer kept_ends; /* Of size_t: [rows][kept_count] */
    size_t kept_count;
};

/* Storage for one batch, which grows until it is warm. NULL if out of memory. A worker may hold
 * any number of batches, and they do not depend on the feed once filled. */
struct batch *batch_create(const struct features *features, size_t batch_size);
void batch_destroy(struct batch *batch);
/* The text in `row` of one of the columns in dataset_options.kept. */
struct bytes batch_kept_text(const struct batch *batch, size_t row, size_t column);

/* Where no labels are wanted, a skipped row keeps its place, so that scores stay in line. */
bool batch_row_is_skipped(const struct batch *batch, size_t row);

static inline struct batch_storage *batch_storage_of(struct batch *batch)
{
    return (struct batch_storage *)batch;
}

static inline const struct batch_items *batch_items_of(const struct batch *batch)
{
    return &((const struct batch_storage *)batch)->items;
}

/* Makes room for so many entries in all fields together. False if out of memory. */
MUST_USE bool batch_reserve(struct batch_storage *storage, size_t entries);

static inline uint32_t *batch_offsets(struct batch_storage *storage, size_t field)
{
    return storage->offsets + field * storage->offset_stride;
}

static inline uint32_t *batch_slots(struct batch_storage *storage)
{
    return (uint32_t *)(void *)storage->slots.data;
}

static inline uint64_t *batch_ids(struct batch_storage *storage)
{
    return (uint64_t *)(void *)storage->ids.data;
}

/* The items from one field's array to the next. Arrays that lie a power of two apart would compete
 * for the same few cache lines when a row touches them all. */
static inline size_t batch_field_stride(size_t rows, size_t item_bytes)
{
    size_t per_line = CACHE_LINE_BYTES / item_bytes;
    return round_up(rows, 2 * per_line) + per_line;
}
