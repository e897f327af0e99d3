/* builder_readers.h: the two halves of builder_add, which builder_cells.c and builder_line.c
 * implement. Each fills row `storage->batch.rows`. */
#pragma once

#include "trainer/data/parse/builder.h"

MUST_USE enum status builder_read_cells(struct builder *builder, const struct layout *layout,
                                        struct bytes text, struct error *err);
MUST_USE enum status builder_read_line(struct builder *builder, const struct layout *layout,
                                       struct bytes text, struct error *err);
