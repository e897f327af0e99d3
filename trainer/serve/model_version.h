/* model_version.h: one checkpoint as it is served, and how it is made from the one before, with
 * which it shares all that it can. Any thread may read a version; one thread does the rest. */
#pragma once

#include "common/table/served_table.h"
#include "trainer/serve/remote_rows.h"

/* Where checkpoints come from. */
struct model_source {
    const struct job *job;
    struct store store;
    const char *dir;
    bool has_remote_rows;
    uint64_t cache_bytes;
};

/* Starts as {0}, which is no model. */
struct model_version {
    struct model_reader *reader; /* Other threads may use only its `setup` and its `job`. */
    float *dense;
    uint64_t step, save_id, run_id, saved_at_us, table_rows;
    bool is_increment; /* Only increments were read for it. */
    struct served_table *tables[TABLES_MAX];
    struct table_patch *patches[TABLES_MAX]; /* Until they have been applied. */
    struct remote_rows *remote;              /* These two in place of the tables. */
    struct row_cache *cache;
};

/* Reads and checks all that `next` needs, and leaves `current` as it is served. A file that is
 * damaged or missing is STATUS_CORRUPT. After a failure, `next` is {0}. */
MUST_USE enum status model_version_load(struct model_version *next,
                                        const struct model_version *current,
                                        struct model_source *source,
                                        const struct manifest *manifest, struct error *err);
/* The same for a version whose servers have lost its rows: `next` has them loaded again. */
MUST_USE enum status model_version_reload(struct model_version *next,
                                          const struct model_version *current,
                                          struct model_source *source, struct error *err);
/* Once nobody reads an earlier version: applies the patches, and makes `next` the same model
 * without them. STATUS_END if there are none. After a failure it may be called again. */
MUST_USE enum status model_version_apply(struct model_version *next,
                                         const struct model_version *current, struct error *err);
/* Frees what `kept`, which may be NULL, does not share. */
void model_version_fini(struct model_version *version, const struct model_version *kept);

/* As live_model_read. */
MUST_USE enum status model_version_read(const struct model_version *version,
                                        const struct rows *rows, struct error *err);
/* Of its tables or its cache. Not while its patches are applied. */
uint64_t model_version_bytes(const struct model_version *version);
