/* served_table.h: the weights of a checkpoint's table, which go from one checkpoint to the next
 * while they are read. No I/O.
 *
 * What differs is first gathered in a patch, beside the table. A read through the patch gives the
 * new rows, before, while and after the patch is applied. So the owner moves all readers over to
 * the patch, applies it, and moves them back. Any thread may read; one thread does all the rest. */
#pragma once

#include "common/table/deletion_threshold.h"
#include "common/table/table.h"

struct served_table;
struct table_patch;

/* For the rows of a checkpoint's table, in its precision. NULL if out of memory. */
struct served_table *served_table_create(const struct table_spec *spec);
void served_table_destroy(struct served_table *table);
/* Whether it holds rows as one that is made for `spec` would. */
bool served_table_fits(const struct served_table *table, const struct table_spec *spec);

/* Here and below, `rows` are whole rows as a checkpoint has them. Only before the first patch. */
MUST_USE enum status served_table_add(struct served_table *table, struct bytes rows,
                                      struct error *err);
/* As table_read with READ_MARKED. `patch` is NULL, or is finished. */
void served_table_read(struct served_table *table, struct table_patch *patch,
                       const struct rows *rows);
uint64_t served_table_bytes(const struct served_table *table);

enum patch_kind {
    /* It is given increments, the newest first. Its cost is in proportion to the rows that they
     * write and delete. */
    PATCH_INCREMENTS,
    /* It is given all rows, and keeps those that differ. Rows that it is not given are deleted. */
    PATCH_WHOLE
};

/* Leads to the checkpoint of `step`. A table has one patch at a time. NULL if out of memory. */
struct table_patch *table_patch_create(struct served_table *table, enum patch_kind kind,
                                       uint64_t step);
void table_patch_destroy(struct table_patch *patch);

MUST_USE enum status table_patch_add(struct table_patch *patch, struct bytes rows,
                                     struct error *err);
/* After an increment's rows: what it deletes, as thresholds[PARTITION_COUNT] at its own `step`. */
void table_patch_delete(struct table_patch *patch, const struct deletion_threshold *thresholds,
                        uint64_t step);
/* Gives the count of rows that the table has with the patch. */
MUST_USE enum status table_patch_finish(struct table_patch *patch, uint64_t *row_count,
                                        struct error *err);
/* Every read must go through the patch by now. After STATUS_NO_MEMORY those are still right, and
 * it may be called again. */
MUST_USE enum status table_patch_apply(struct table_patch *patch, struct error *err);
