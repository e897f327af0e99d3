/* pretrained_rows.h: what table.init_from does to a run: first values, and frozen embeddings. */
#pragma once

#include "trainer/graph/compiled_program.h"
#include "trainer/model/setup.h"

/* Rank 0, before the job runs: streams the files to the shards. Rows that exist are kept. With a
 * NULL store it only reads the files through. */
MUST_USE enum status pretraining_seed(const struct setup *setup, const struct store *store,
                                      const _Atomic bool *stop, struct error *err);

/* Zeroes the gradients of the frozen fields' embeddings. Their linear weights still learn. */
void pretraining_freeze(const struct setup *setup, const struct batch *batch,
                        const struct program_output *output);
