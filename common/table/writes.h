/* writes.h: creates and changes a table's rows. Any thread. */
#pragma once

#include "common/table/table.h"

struct table_update {
    enum table_write kind;
    float scale;
    uint64_t step;      /* Is recorded in each row. */
    uint64_t read_step; /* For a trade: when its sender read the rows. */
    bool has_distinct_ids;
    bool refuses_rows;    /* Passes over the ids that have no row. */
    struct table *counts; /* Where sightings are counted; with none, every id is admitted. */
};

/* Creates the rows that are absent, if they are admitted, and then evicts. After STATUS_NO_MEMORY
 * only some have been written. */
MUST_USE enum status table_write(struct table *table, const struct table_update *update,
                                 const struct rows *rows, struct error *err);
/* The failure of a write that finds no memory. */
MUST_USE enum status table_fail_full(const struct table *table, struct error *err);
/* Stores `count` rows that lie one after the other, table_row_bytes each. */
MUST_USE enum status table_restore(struct table *table, const void *rows, size_t count,
                                   struct error *err);
