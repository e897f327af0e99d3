/* embedded.h: a link to a shard in this process. Requests are plain calls on the caller's thread,
 * and rows are neither encoded nor copied on the way. */
#pragma once

#include "common/client/link.h"

/* `memory_bytes` limits the whole process, as budget_init takes it. */
MUST_USE enum status embedded_create(uint64_t memory_bytes, struct link **out, struct error *err);

/* Reads a sync step's rows of the first so many tables, for the thread that will write them. See
 * owned_rows.h. */
void embedded_read_part(struct link *link, size_t tables, const struct rows *rows,
                        uint32_t *const *numbers, bool is_bf16);
/* After a send with `own_parts`, so many threads each write their partitions of its rows. They may
 * round them in place. The last one ends the step. `numbers` are those of that read, or NULL. */
MUST_USE enum status embedded_write_part(struct link *link, const struct rows *rows,
                                         uint32_t *const *numbers, bool is_bf16, struct error *err);
/* Replaces whole rows at once, as of `step`, which is the job's or the one that it has claimed. No
 * save may be cutting the job meanwhile. */
MUST_USE enum status embedded_write_whole(struct link *link, const struct rows *rows, uint64_t step,
                                          struct error *err);
