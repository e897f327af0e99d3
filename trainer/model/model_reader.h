/* model_reader.h: a checkpoint read as a model, with no job file and nothing loaded into a shard:
 * its own settings give the features and the graph, and its rows come as a checked stream, from the
 * servers' disks or from this one. One thread at a time. */
#pragma once

#include "common/client/copy_survey.h"
#include "common/table/deletion_threshold.h"
#include "common/table/table.h"
#include "trainer/model/checkpoint_selector.h"
#include "trainer/model/setup.h"

struct model_reader {
    struct store store;      /* Unused if it has borrowed its session. */
    struct session *session; /* The store's, or the borrowed one. */
    const char *dir;
    struct manifest manifest;
    struct copy_survey copies;
    struct job job;     /* The checkpoint's data and model settings; the rest are defaults. */
    struct setup setup; /* Its tables are the manifest's, in order, less the optimizer's state. */
    float *dense;       /* [dense_floats] */
    bool lacks_file;    /* A read has found a file of rows missing. */
};

/* Opens a checkpoint in the checkpoint.dir of `place`, through its servers if it has any. `place`
 * must outlive the last read, and the reader must stay in place. model_reader_close is safe after a
 * failure. */
MUST_USE enum status model_reader_open(struct model_reader *reader, const struct job *place,
                                       struct checkpoint_selector selector,
                                       const _Atomic bool *stop, struct error *err);
typedef enum status (*model_user)(void *context, struct model_reader *reader, struct error *err);
/* The same, and then calls `use`. If a live job prunes the checkpoint meanwhile, it does both again
 * with the successor. */
MUST_USE enum status model_reader_use(struct model_reader *reader, const struct job *place,
                                      struct checkpoint_selector selector, const _Atomic bool *stop,
                                      model_user use, void *context, struct error *err);
void model_reader_close(struct model_reader *reader);

/* For an owner that goes from one checkpoint to the next, through a session of its own, which must
 * outlive the last read. These two leave `dense` unset. */
MUST_USE enum status model_reader_borrow(struct model_reader *reader, struct session *session,
                                         const char *dir, const struct manifest *manifest,
                                         struct error *err);
/* Turns to another checkpoint, and leaves `job` and `setup` untouched. STATUS_END, with nothing
 * changed, if that one's model is not the same. */
MUST_USE enum status model_reader_turn_to(struct model_reader *reader,
                                          const struct manifest *manifest, struct error *err);
/* Reads the dense variables. Free `*dense`, whatever the result. */
MUST_USE enum status model_reader_load_dense(struct model_reader *reader, float **dense,
                                             struct error *err);

/* Whole rows as a checkpoint has them, `row_bytes` apart. */
struct row_block {
    const uint8_t *data;
    size_t count, row_bytes;
};

static inline const struct row *row_block_at(const struct row_block *block, size_t index)
{
    return (const struct row *)(block->data + index * block->row_bytes);
}

typedef enum status (*block_visitor)(void *context, const struct row_block *block,
                                     struct error *err);

/* Visits one shard's rows of a table, or those of all shards, 1 MiB at most at a time. Damage is
 * STATUS_CORRUPT, and may be found as late as after the last block. */
MUST_USE enum status model_reader_visit_share(struct model_reader *reader, size_t table,
                                              size_t shard, block_visitor visit, void *context,
                                              struct error *err);
MUST_USE enum status model_reader_visit_table(struct model_reader *reader, size_t table,
                                              block_visitor visit, void *context,
                                              struct error *err);
/* Visits the rows of one increment alone: file `index`, above 0, in a share's chain. It fills
 * thresholds[PARTITION_COUNT] with what that deletes. */
MUST_USE enum status model_reader_visit_increment(struct model_reader *reader, size_t table,
                                                  size_t shard, size_t index,
                                                  struct deletion_threshold *thresholds,
                                                  block_visitor visit, void *context,
                                                  struct error *err);
/* Reads a table's weights into memory, in the precision that they were trained in. Destroy `*out`,
 * if it is set, whatever the result. */
MUST_USE enum status model_reader_load_table(struct model_reader *reader, size_t table,
                                             struct table **out, struct error *err);

static inline uint64_t model_reader_row_count(const struct model_reader *reader, size_t table)
{
    return manifest_table_total(&reader->manifest, table).rows;
}
