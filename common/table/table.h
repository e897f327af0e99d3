/* table.h: a lookup table from 64-bit ids to rows of weights and optimizer state. It grows on
 * demand, within the limits of its spec, and no two ids share a row. No I/O. Any thread, unless
 * said: each row is read and written whole, under its partition's lock. */
#pragma once

#include "common/table/schema.h"

struct table;

/* A row as it lies in checkpoints. In memory it is the same, unless its weights have 16 bits. */
struct __attribute__((packed, aligned(4))) row {
    uint64_t id;
    uint32_t step;  /* Of its last update, modulo 2^32. */
    float values[]; /* The weights, then the optimizer's state. */
};

static inline size_t table_row_bytes(const struct table_spec *spec)
{
    return sizeof(struct row) + table_spec_floats(spec) * sizeof(float);
}

/* The numbers of these two travel on the wire. With admission, absent weights always read as 0. */
enum table_read {
    READ_TRAINING, /* Weights; an absent id reads as its first value. */
    READ_SERVING,  /* Weights; an absent id reads as zeros. */
    READ_WHOLE,    /* Weights and state; an absent id reads as its first value. */
    READ_KIND_COUNT
};

enum table_write {
    WRITE_GRADIENT, /* The optimizer applies scale * values. */
    WRITE_FIRST,    /* Weights, for the rows that do not exist yet. */
    /* Whole rows. The state is replaced, and the weights are differences: they are added in full
     * to a row that nobody has updated since it was read, and times the scale to any other. */
    WRITE_TRADE,
    WRITE_WHOLE, /* Whole rows, which replace what is there. */
    WRITE_KIND_COUNT
};

struct table_update {
    enum table_write kind;
    float scale;
    uint64_t step;        /* Is recorded in each row. */
    uint64_t read_step;   /* For a trade: when its sender read the rows. */
    bool refuses_rows;    /* Passes over the ids that have no row. */
    struct table *counts; /* Where sightings are counted; with none, every id is admitted. */
};

/* Floats in each row of a transfer. */
size_t table_read_width(const struct table_spec *spec, enum table_read kind);
size_t table_write_width(const struct table_spec *spec, enum table_write kind);

/* STATUS_DIVERGED unless a write of rows[schema->count] would leave the tables finite. A sender
 * checks too, or the servers with the sound part of a send would take it. */
MUST_USE enum status rows_check_sound(const struct schema *schema, enum table_write kind,
                                      const struct rows *rows, struct error *err);

/* `spec` must have passed schema_check. NULL if out of memory. */
struct table *table_create(const struct table_spec *spec);
void table_destroy(struct table *table);
/* Removes all rows and keeps the memory. For a table without limits; no call may be running. */
void table_clear(struct table *table);

/* Fills rows->values. Creates nothing. */
void table_read(struct table *table, enum table_read kind, const struct rows *rows);
/* Creates the rows that are absent, if they are admitted, and then evicts. After STATUS_NO_MEMORY
 * only some have been written. */
MUST_USE enum status table_write(struct table *table, const struct table_update *update,
                                 const struct rows *rows, struct error *err);
/* Stores `count` rows that lie one after the other, table_row_bytes each. */
MUST_USE enum status table_restore(struct table *table, const void *rows, size_t count,
                                   struct error *err);

/* Tells the table that the job has reached `step`, by which rows expire. It takes back the memory
 * of some, in a time that is bounded by the size of the write before. */
void table_advance(struct table *table, uint64_t step, size_t rows_written);
/* The same once rows have been restored: applies all limits in full, which may take long. */
MUST_USE enum status table_apply_limits(struct table *table, uint64_t step, struct error *err);

enum table_growth {
    GROWTH_FREE,
    GROWTH_SLIGHT, /* By 1/64, over which the first looks for cold rows are spread. */
    GROWTH_NONE
};

enum {
    PARTITION_ROWS_LEFT_MIN = 16
};

/* A table that may lose rows evicts rather than grow further. Each partition may still grow to
 * PARTITION_ROWS_LEFT_MIN. */
void table_limit_growth(struct table *table, enum table_growth growth);

struct table_losses {
    uint64_t expired, evicted;
};

struct table_losses table_losses(const struct table *table);
/* It includes the expired rows whose memory has not been taken back yet. */
uint64_t table_row_count(const struct table *table);
/* The most memory that so many new rows may take. */
uint64_t table_growth_bytes(const struct table *table, size_t rows);
/* The address space that they may take, which comes in large pieces. */
uint64_t table_mapping_bytes(const struct table *table, size_t rows);
/* How many of these ids would need memory for a row that no removed row can give them. */
size_t table_count_homeless(struct table *table, const struct rows *rows);
/* Of the rows and their index. */
uint64_t table_bytes(const struct table *table);
