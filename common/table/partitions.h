/* partitions.h: a table's rows by partition, for moving them to another server. No I/O. */
#pragma once

#include "common/table/partition_set.h"
#include "common/table/table.h"

/* Exact while no write runs. Any thread. */
uint64_t table_rows_in(const struct table *table, const struct partition_set *partitions);

/* A walk over the rows of some partitions, which writes may run beside. It gives each row that was
 * last written after step `since` and before the walk began. It may give later writes too. */
struct row_walk {
    struct partition_set partitions;
    bool takes_all; /* Whatever their steps. */
    uint64_t since;
    uint64_t cursor; /* 0 at first. */
};

/* Replaces the contents of `out` with some more rows, or none, as a checkpoint has them. `step` is
 * the job's. STATUS_END with the last. Any thread. */
MUST_USE enum status table_walk_rows(struct table *table, struct row_walk *walk, uint64_t step,
                                     struct buffer *out, struct error *err);

/* Removes the rows of all other partitions, and gives their memory back. Rows move, so nothing else
 * may use the table, and it must have no snapshot. */
void table_keep_partitions(struct table *table, const struct partition_set *kept);
