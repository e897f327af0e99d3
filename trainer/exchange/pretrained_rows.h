/* pretrained_rows.h: gives tables the first values that table.init_from names. */
#pragma once

#include "trainer/model/setup.h"

/* Rank 0, before the job runs: streams the files to the shards. Rows that exist are kept. With a
 * NULL store it only reads the files through. */
MUST_USE enum status pretraining_seed(const struct setup *setup, const struct store *store,
                                      const _Atomic bool *stop, struct error *err);
