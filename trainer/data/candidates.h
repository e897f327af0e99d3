/* candidates.h: the items among which a retrieval model's evaluation searches: those of data.items,
 * or else those of the training rows and the evaluated rows. One thread at a time.
 *
 * `unread` is as in job_data, and must leave the item's id and its tower's inputs to be read. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/item_list.h"

#include <stdatomic.h>

/* Finds what it can of candidates_list's failures without reading rows. */
MUST_USE enum status candidates_check(const struct dataset *eval, const bool *unread,
                                      struct error *err);

/* Reads them at the first call, and `eval` then owns them. From then on, its feeds refuse a row
 * whose item is no candidate, and give each row's history. No feed of it may be running. */
MUST_USE enum status candidates_list(const struct dataset *eval, const struct features *features,
                                     const bool *unread, const atomic_bool *stop,
                                     const struct item_list **out, struct error *err);
