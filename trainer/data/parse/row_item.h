/* row_item.h: the part of building a batch that only retrieval has: each row's item and history. */
#pragma once

#include "trainer/data/parse/builder.h"

/* For the open row, while its entries are whole. A skipped row has no `layout`. A row to train or
 * evaluate on is STATUS_INVALID if it has no item, or one that is not among the candidates. */
MUST_USE enum status row_item_note(struct builder *builder, const struct layout *layout,
                                   struct error *err);
/* Fills the batch's item field and its table. */
void row_item_finish(struct builder *builder);
