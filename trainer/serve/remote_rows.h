/* remote_rows.h: a checkpoint's weights, loaded on the job's servers as a reader's copy, which they
 * drop before a job that trains would lack memory. Any thread may read; one thread does the rest.
 */
#pragma once

#include "trainer/model/model_reader.h"
#include "trainer/serve/row_cache.h"

struct remote_rows;

/* Loads the reader's checkpoint on the servers of `place`, from `dir` there. `place` must outlive
 * the result. */
MUST_USE enum status remote_rows_open(const struct job *place, const struct model_reader *reader,
                                      const char *dir, const _Atomic bool *stop,
                                      struct remote_rows **out, struct error *err);
/* No read may be running. It takes NULL. */
void remote_rows_close(struct remote_rows *remote);

/* As live_model_read. The servers are asked only for what the cache lacks. */
MUST_USE enum status remote_rows_read(struct remote_rows *remote, struct row_cache *cache,
                                      const struct rows *rows, struct error *err);

/* Asks whether the servers still have the copy, and waits for one that is away. Reads that need the
 * servers fail at once meanwhile. After a failure they do so for good, and the copy is dropped. */
MUST_USE enum status remote_rows_check(struct remote_rows *remote, const _Atomic bool *stop,
                                       struct error *err);
/* Whether such reads fail at once. */
bool remote_rows_are_away(const struct remote_rows *remote);
