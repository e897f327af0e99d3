/* snapshot.h: a table as it was at one instant, read out while updates go on.
 *
 * A reader walks the rows in order. An update that reaches a row first copies it aside, and a bit
 * for each row says that it has been taken. So the cost is one bit a row and a small buffer. */
#pragma once

#include "common/table/deletion_threshold.h"
#include "common/table/table.h"

struct snapshot;

/* No write to the table may be running, and it has one snapshot at most. NULL if out of memory. */
struct snapshot *snapshot_create(struct table *table);
/* Writes may be running. */
void snapshot_destroy(struct snapshot *snapshot);

/* Before any write or read: it is to have none of that partition's rows. */
void snapshot_leave_out(struct snapshot *snapshot, size_t partition);
/* From now on, leaves out the rows that are as they were in the table's previous snapshot. */
void snapshot_skip_unchanged(struct snapshot *snapshot);
/* How many it has left out; the count is complete after STATUS_END. */
uint64_t snapshot_unchanged_rows(const struct snapshot *snapshot);
/* [PARTITION_COUNT]: the rows of earlier snapshots that the table has lost. */
const struct deletion_threshold *snapshot_thresholds(const struct snapshot *snapshot);

/* Replaces the contents of `out` with some more of the rows, or with none, in no fixed order. Each
 * that had not expired comes once, in fp32. STATUS_END when none are left. One thread. */
MUST_USE enum status snapshot_read(struct snapshot *snapshot, struct buffer *out,
                                   struct error *err);
/* Takes only the rows that updates have copied aside; `out` may come back empty. */
MUST_USE enum status snapshot_drain(struct snapshot *snapshot, struct buffer *out,
                                    struct error *err);

/* Of the rows that wait aside. The owner holds back new updates when there are too many. */
size_t snapshot_backlog_bytes(const struct snapshot *snapshot);

/* For the table: keeps the row as it is now, if the snapshot still needs it. Needs the row's lock.
 */
void snapshot_preserve(struct snapshot *snapshot, uint32_t number);
