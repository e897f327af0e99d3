/* table.h: a lookup table from 64-bit ids to rows of weights and optimizer state. It grows on
 * demand, within the limits of its spec, and no two ids share a row. No I/O. Any thread, unless
 * said: each row is read and written whole, under its partition's lock. writes.h changes rows, and
 * eviction.h removes them. */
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

/* The numbers of these two travel on the wire. With admission, first values read as 0. */
enum table_read {
    READ_TRAINING, /* Weights; an absent id reads as its first value. */
    READ_SERVING,  /* Weights; an absent id reads as zeros. */
    READ_WHOLE,    /* Weights and state; an absent id reads as its first value. */
    READ_MARKED,   /* Weights; an absent id reads as a NaN, which no row holds, and then zeros. */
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
