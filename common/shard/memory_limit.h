/* memory_limit.h: keeps a shard to its host's limit of memory. A send is checked before it is
 * taken, so the tables always hold whole sends, and can be saved. Before a job would lose a row or
 * be ended, it claims the memory of the host's readers. */
#pragma once

#include "common/shard/shard_state.h"

/* These need the lock. The first checks a send that is not a retry. If it fails and
 * sets `refuses_rows`, the send is still to be applied to the rows that exist. */
MUST_USE enum status shard_check_memory(struct shard *shard, const struct request *request,
                                        bool *refuses_rows, struct error *err);
void shard_note_staged(struct shard *shard, const struct rows *rows);
/* Fails the job once it has been saved for want of memory, or cannot be. */
MUST_USE enum status shard_end_if_full(struct shard *shard, struct error *err);
/* Call it without the lock, before a save: takes the reserve back from readers. */
void shard_claim_reserve(struct shard *shard);
/* Needs the disk lock alone. As table_restore, within the limit. */
MUST_USE enum status shard_restore(struct shard *shard, size_t table, const void *rows,
                                   size_t count, struct error *err);
