/* builder.h: builds a batch from records, one at a time. It knows no files. One thread at a
 * time. */
#pragma once

#include "trainer/data/parse/column_layout.h"
#include "trainer/data/parse/entries.h"
#include "trainer/data/parse/negative_sampler.h"

struct builder {
    const struct recipe *recipe;
    bool with_labels;
    struct conf_strings kept;
    const struct id_set *candidates; /* Unless NULL, a row's item must be among them. */
    struct batch_storage *storage;   /* The batch being built. */
    struct cells cells;
    struct line line;
    struct bytes label_slots[JOB_LABELS_MAX]; /* The text of each, or none. */
    struct negative_sampler negatives;        /* For the owner to set after builder_start. */
    uint32_t *route_counts;                   /* Values that each route has had in this row. */
    /* A plain recipe has one id for each field and row: [field_count][plain_stride]. Any other
     * goes through `entries`. */
    uint64_t *plain_ids;
    size_t plain_stride;
    struct entries entries;
    struct unique unique;
};

/* Those of the row that is being read. */
static inline float *builder_labels(const struct builder *builder)
{
    const struct batch_storage *storage = builder->storage;
    return storage->labels + storage->batch.rows * builder->recipe->features.label_count;
}

/* Call it once they are read. */
static inline bool builder_drops_row(struct builder *builder)
{
    return builder->negatives.drop_share > 0 &&
           negative_sampler_drops(&builder->negatives, &builder->recipe->features,
                                  builder_labels(builder));
}

/* builder_fini is safe after a failure too, and on zeroed memory. */
MUST_USE enum status builder_init(struct builder *builder, const struct layout_request *request,
                                  size_t batch_size, struct error *err);
void builder_fini(struct builder *builder);

void builder_start(struct builder *builder, struct batch *batch);
/* Adds a row, with its labels as the file has them. `text` is padded as cells need. A wrong row is
 * STATUS_INVALID, and leaves the batch as it was; the message does not say which row it is. One
 * that `negatives` drops is STATUS_END. */
MUST_USE enum status builder_add(struct builder *builder, const struct layout *layout,
                                 struct bytes text, struct error *err);
/* Reads a row, and holds it for builder_add_mixed in place of adding it. */
MUST_USE enum status builder_hold(struct builder *builder, const struct layout *layout,
                                  struct bytes text, struct error *err);
/* As builder_add, but the inputs that `takes` marks, of the dense columns and then the fields, come
 * from the row that `donor` holds. Crosses are made afterwards. */
MUST_USE enum status builder_add_mixed(struct builder *builder, const struct layout *layout,
                                       struct bytes text, const struct builder *donor,
                                       const bool *takes, struct error *err);
/* Adds a row with no content, for which batch_row_is_skipped is true. */
MUST_USE enum status builder_add_skipped(struct builder *builder, struct error *err);
MUST_USE enum status builder_finish(struct builder *builder, struct error *err);
