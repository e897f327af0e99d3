#include "trainer/serve/model_version.h"

#include "common/checkpoint/layout.h"

#include <stdio.h>
#include <stdlib.h>

static size_t table_count(const struct model_version *version)
{
    return version->reader->setup.parameters.sparse_tables;
}

static struct bytes block_bytes(const struct row_block *block)
{
    return (struct bytes){block->data, block->count * block->row_bytes};
}

static enum status add_to_table(void *table, const struct row_block *block, struct error *err)
{
    return served_table_add(table, block_bytes(block), err);
}

static enum status add_to_patch(void *patch, const struct row_block *block, struct error *err)
{
    return table_patch_add(patch, block_bytes(block), err);
}

/* How many increments every share of the table has had since that save; 0 if any share does not
 * build on it. */
static size_t count_increments(const struct manifest *manifest, size_t table, uint64_t save_id)
{
    size_t length = manifest_chain_length(manifest, 0, table);
    size_t count = 1;
    while (count < length &&
           manifest_chain_file(manifest, 0, table, length - 1 - count).save_id != save_id) {
        count++;
    }
    for (size_t shard = 0; shard < manifest->shards; shard++) {
        length = manifest_chain_length(manifest, shard, table);
        if (count >= length ||
            manifest_chain_file(manifest, shard, table, length - 1 - count).save_id != save_id) {
            return 0;
        }
    }
    return count;
}

/* Adds the increment that has so many after it, from all shards. */
static enum status add_increment(struct table_patch *patch, struct model_reader *reader,
                                 size_t table, size_t later, struct error *err)
{
    const struct manifest *manifest = &reader->manifest;
    struct deletion_threshold all[PARTITION_COUNT] = {0};
    uint64_t step = 0;
    for (size_t shard = 0; shard < manifest->shards; shard++) {
        struct deletion_threshold own[PARTITION_COUNT];
        size_t index = manifest_chain_length(manifest, shard, table) - 1 - later;
        step = manifest_chain_file(manifest, shard, table, index).step;
        TRY(model_reader_visit_increment(reader, table, shard, index, own, add_to_patch, patch,
                                         err));
        for (size_t p = 0; p < PARTITION_COUNT; p++) {
            all[p] = threshold_merge(all[p], own[p], 0);
        }
    }
    table_patch_delete(patch, all, step);
    return STATUS_OK;
}

/* From so many increments, or at 0 from all of the table's files. */
static enum status make_patch(struct model_version *next, size_t table, size_t increments,
                              uint64_t *row_count, struct error *err)
{
    table_patch_destroy(next->patches[table]);
    struct table_patch *patch = next->patches[table] = table_patch_create(
        next->tables[table], increments > 0 ? PATCH_INCREMENTS : PATCH_WHOLE, next->step);
    if (patch == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    if (increments == 0) {
        TRY(model_reader_visit_table(next->reader, table, add_to_patch, patch, err));
    }
    for (size_t later = 0; later < increments; later++) {
        TRY(add_increment(patch, next->reader, table, later, err));
    }
    return table_patch_finish(patch, row_count, err);
}

static enum status patch_table(struct model_version *next, const struct model_version *current,
                               size_t table, struct error *err)
{
    next->tables[table] = current->tables[table];
    size_t increments = count_increments(&next->reader->manifest, table, current->save_id);
    uint64_t rows;
    TRY(make_patch(next, table, increments, &rows, err));
    /* The whole chain's reader says what is wrong with such a one. */
    if (increments > 0 && rows != model_reader_row_count(next->reader, table)) {
        increments = 0;
        TRY(make_patch(next, table, increments, &rows, err));
    }
    next->is_increment &= increments > 0;
    return STATUS_OK;
}

static enum status load_table(struct model_version *next, const struct model_version *current,
                              size_t table, struct error *err)
{
    const struct table_spec *spec = &next->reader->manifest.schema.tables[table];
    /* Another run has no row in common with this one. */
    if (next->reader == current->reader && next->run_id == current->run_id &&
        served_table_fits(current->tables[table], spec)) {
        return patch_table(next, current, table, err);
    }
    next->is_increment = false;
    if ((next->tables[table] = served_table_create(spec)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return model_reader_visit_table(next->reader, table, add_to_table, next->tables[table], err);
}

static enum status load_remote_rows(struct model_version *next, struct model_source *source,
                                    struct error *err)
{
    next->cache = row_cache_create(&next->reader->manifest, table_count(next), source->cache_bytes);
    if (next->cache == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return remote_rows_open(source->job, next->reader, source->dir, source->store.session.stop,
                            &next->remote, err);
}

/* The setup stays if it can, since views keep what they have built from it. With remote rows, the
 * served reader keeps its manifest, for a reload. */
static enum status choose_reader(struct model_version *next, const struct model_version *current,
                                 struct model_source *source, const struct manifest *manifest,
                                 struct error *err)
{
    if (current->reader != NULL && current->remote == NULL) {
        enum status status = model_reader_turn_to(current->reader, manifest, err);
        if (status != STATUS_END) {
            next->reader = current->reader;
            return status;
        }
    }
    if ((next->reader = malloc(sizeof *next->reader)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return model_reader_borrow(next->reader, &source->store.session, source->dir, manifest, err);
}

static enum status load(struct model_version *next, const struct model_version *current,
                        struct model_source *source, struct error *err)
{
    /* First, since no later checkpoint has a link to these files if this one is pruned. */
    TRY(model_reader_load_dense(next->reader, &next->dense, err));
    if (source->has_remote_rows && table_count(next) > 0) {
        return load_remote_rows(next, source, err);
    }
    next->is_increment = table_count(next) > 0;
    for (size_t t = 0; t < table_count(next); t++) {
        TRY(load_table(next, current, t, err));
    }
    return STATUS_OK;
}

enum status model_version_load(struct model_version *next, const struct model_version *current,
                               struct model_source *source, const struct manifest *manifest,
                               struct error *err)
{
    *next = (struct model_version){.step = manifest->step,
                                   .save_id = manifest->save_id,
                                   .run_id = manifest->run.id,
                                   .saved_at_us = manifest->saved_at_us,
                                   .table_rows = manifest_lookup_rows(manifest)};
    enum status status = choose_reader(next, current, source, manifest, err);
    if (status == STATUS_OK) {
        status = load(next, current, source, err);
        /* It may have connections, which must not outlive the source's. */
        copy_survey_fini(&next->reader->copies);
    }
    if (status != STATUS_OK) {
        model_version_fini(next, current);
    }
    return status;
}

enum status model_version_reload(struct model_version *next, const struct model_version *current,
                                 struct model_source *source, struct error *err)
{
    const _Atomic bool *stop = source->store.session.stop;
    struct remote_rows *remote;
    enum status status =
        remote_rows_open(source->job, current->reader, source->dir, stop, &remote, err);
    if (status == STATUS_CORRUPT) {
        /* A new run may have moved it. */
        char previous[DIR_BYTES];
        struct error unused;
        snprintf(previous, sizeof previous, "%s/" PREVIOUS_NAME, source->dir);
        if (remote_rows_open(source->job, current->reader, previous, stop, &remote, &unused) ==
            STATUS_OK) {
            status = STATUS_OK;
        }
    }
    *next = (struct model_version){0};
    if (status == STATUS_OK) {
        *next = *current;
        next->remote = remote;
    }
    return status;
}

enum status model_version_apply(struct model_version *next, const struct model_version *current,
                                struct error *err)
{
    enum status status = STATUS_END;
    *next = *current;
    for (size_t t = 0; t < table_count(current); t++) {
        if (current->patches[t] != NULL) {
            TRY(table_patch_apply(current->patches[t], err));
            next->patches[t] = NULL;
            status = STATUS_OK;
        }
    }
    return status;
}

void model_version_fini(struct model_version *version, const struct model_version *kept)
{
    static const struct model_version none;
    kept = kept != NULL ? kept : &none;
    for (size_t t = 0; t < TABLES_MAX; t++) {
        if (version->patches[t] != kept->patches[t]) {
            table_patch_destroy(version->patches[t]);
        }
        if (version->tables[t] != kept->tables[t]) {
            served_table_destroy(version->tables[t]);
        }
    }
    if (version->remote != kept->remote) {
        remote_rows_close(version->remote);
    }
    if (version->cache != kept->cache) {
        row_cache_destroy(version->cache);
    }
    if (version->dense != kept->dense) {
        free(version->dense);
    }
    if (version->reader != kept->reader && version->reader != NULL) {
        model_reader_close(version->reader);
        free(version->reader);
    }
    *version = none;
}

enum status model_version_read(const struct model_version *version, const struct rows *rows,
                               struct error *err)
{
    if (version->remote != NULL) {
        return remote_rows_read(version->remote, version->cache, rows, err);
    }
    for (size_t t = 0; t < table_count(version); t++) {
        served_table_read(version->tables[t], version->patches[t], &rows[t]);
    }
    return STATUS_OK;
}

uint64_t model_version_bytes(const struct model_version *version)
{
    if (version->cache != NULL) {
        return row_cache_stats(version->cache).bytes;
    }
    uint64_t bytes = 0;
    for (size_t t = 0; t < table_count(version); t++) {
        bytes += served_table_bytes(version->tables[t]);
    }
    return bytes;
}
