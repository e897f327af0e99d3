/* builder.h: builds a batch from records, one at a time. It knows no files. One thread at a
 * time. */
#pragma once

#include "trainer/data/parse/column_layout.h"
#include "trainer/data/parse/entries.h"

struct builder {
    const struct recipe *recipe;
    bool with_labels;
    struct conf_strings kept;
    struct batch_storage *storage; /* The batch being built. */
    struct cells cells;
    struct line line;
    uint32_t *route_counts; /* Values that each route has had in this row. */
    /* A plain recipe has one id for each field and row: [field_count][plain_stride]. Any other
     * goes through `entries`. */
    uint64_t *plain_ids;
    size_t plain_stride;
    struct entries entries;
    struct unique unique;
};

/* builder_fini is safe after a failure too, and on zeroed memory. */
MUST_USE enum status builder_init(struct builder *builder, const struct layout_request *request,
                                  size_t batch_size, struct error *err);
void builder_fini(struct builder *builder);

void builder_start(struct builder *builder, struct batch *batch);
/* Adds a row, with its label as the file has it. `text` is padded as cells need. A wrong row is
 * STATUS_INVALID, and leaves the batch as it was; the message does not say which row it is. */
MUST_USE enum status builder_add(struct builder *builder, const struct layout *layout,
                                 struct bytes text, struct error *err);
/* Adds a row with no content, for which batch_row_is_skipped is true. */
MUST_USE enum status builder_add_skipped(struct builder *builder, struct error *err);
MUST_USE enum status builder_finish(struct builder *builder, struct error *err);
