/* owned_rows.h: reading and then updating rows for a thread that has their partitions to itself: no
 * other changes them meanwhile, or reads them during the update. It takes no lock, sorts nothing,
 * and finds each row once. The ids are distinct. */
#pragma once

#include "common/table/writes.h"

/* As table_read with READ_TRAINING. It notes in numbers[rows->count] where the rows are. */
void table_read_owned(struct table *table, const struct rows *rows, uint32_t *numbers);
/* As table_write, of gradients for the ids of that read. */
MUST_USE enum status table_write_owned(struct table *table, const struct table_update *update,
                                       const struct rows *rows, uint32_t *numbers,
                                       struct error *err);
