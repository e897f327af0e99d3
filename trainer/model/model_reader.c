#include "trainer/model/model_reader.h"

#include "common/base/log.h"
#include "common/base/name_index.h"
#include "common/base/text.h"
#include "common/checkpoint/chain.h"
#include "common/table/writes.h"
#include "trainer/job/job_keys.h"
#include "trainer/model/stored_settings.h"

#include <stdlib.h>

enum {
    ATTEMPTS_MAX = 50
};

static enum status fail_removed(const struct model_reader *reader, struct error *err)
{
    return FAIL(
        err, STATUS_IO,
        "%s/step-%" PRIu64
        " was removed while it was read; if the job is still training, raise checkpoint.keep",
        reader->dir, reader->manifest.step);
}

struct share_reading {
    struct model_reader *reader;
    size_t row_bytes;
    block_visitor visit;
    void *context;
};

static struct share_reading start_reading(struct model_reader *reader, size_t table,
                                          block_visitor visit, void *context)
{
    size_t row_bytes = table_row_bytes(&reader->manifest.schema.tables[table]);
    return (struct share_reading){reader, row_bytes, visit, context};
}

static enum status open_stream(void *context, struct rows_file *file, const struct rows_key *key,
                               struct error *err)
{
    struct model_reader *reader = ((struct share_reading *)context)->reader;
    return copy_survey_open(&reader->copies, reader->session, reader->dir, file, key, err);
}

static enum status pass_on(void *context, struct bytes rows, struct error *err)
{
    const struct share_reading *reading = context;
    struct row_block block = {rows.data, rows.size / reading->row_bytes, reading->row_bytes};
    return reading->visit(reading->context, &block, err);
}

enum status model_reader_visit_share(struct model_reader *reader, size_t table, size_t shard,
                                     block_visitor visit, void *context, struct error *err)
{
    const struct manifest *manifest = &reader->manifest;
    struct share_reading reading = start_reading(reader, table, visit, context);
    enum status status =
        chain_read(&(struct chain){manifest, table, shard, &reading, open_stream, pass_on}, err);
    reader->lacks_file |= status == STATUS_CORRUPT && reader->copies.stream.has_missed;
    return status;
}

enum status model_reader_visit_table(struct model_reader *reader, size_t table, block_visitor visit,
                                     void *context, struct error *err)
{
    for (size_t shard = 0; shard < reader->manifest.shards; shard++) {
        TRY(model_reader_visit_share(reader, table, shard, visit, context, err));
    }
    return STATUS_OK;
}

enum status model_reader_visit_increment(struct model_reader *reader, size_t table, size_t shard,
                                         size_t index, struct deletion_threshold *thresholds,
                                         block_visitor visit, void *context, struct error *err)
{
    const struct manifest *manifest = &reader->manifest;
    struct share_reading reading = start_reading(reader, table, visit, context);
    struct rows_file file = {.folder.fd = -1, .fd = -1};
    struct buffer block = {0};
    enum status status =
        open_stream(&reading, &file, &(struct rows_key){manifest, table, shard, index}, err);
    if (status == STATUS_OK &&
        (status = rows_file_read_thresholds(&file, &block, err)) == STATUS_OK) {
        memcpy(thresholds, block.data, PARTITION_COUNT * sizeof *thresholds);
    }
    while (status == STATUS_OK && (status = rows_file_read(&file, &block, err)) == STATUS_OK) {
        status = pass_on(&reading, buffer_bytes(&block), err);
    }
    rows_file_close(&file);
    buffer_fini(&block);
    return status == STATUS_END ? STATUS_OK : status;
}

struct loading {
    struct table *table;
    size_t row_bytes; /* Without the optimizer's state, which comes last. */
    struct buffer rows;
};

static enum status load_block(void *context, const struct row_block *block, struct error *err)
{
    struct loading *loading = context;
    buffer_clear(&loading->rows);
    for (size_t i = 0; i < block->count; i++) {
        buffer_append(&loading->rows, row_block_at(block, i), loading->row_bytes);
    }
    return loading->rows.failed
               ? FAIL_NO_MEMORY(err)
               : table_restore(loading->table, loading->rows.data, block->count, err);
}

enum status model_reader_load_table(struct model_reader *reader, size_t table, struct table **out,
                                    struct error *err)
{
    struct table_spec spec = reader->setup.parameters.schema.tables[table];
    spec.precision = reader->manifest.schema.tables[table].precision;
    if ((*out = table_create(&spec)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct loading loading = {*out, table_row_bytes(&spec), {0}};
    enum status status = model_reader_visit_table(reader, table, load_block, &loading, err);
    buffer_fini(&loading.rows);
    return status;
}

struct placing {
    struct name_index places; /* Of the blocks, by the bytes of their ids. */
    float *blocks, *dense;
};

static enum status place_blocks(void *context, const struct row_block *block, struct error *err)
{
    (void)err;
    const struct placing *placing = context;
    for (size_t i = 0; i < block->count; i++) {
        const struct row *row = row_block_at(block, i);
        struct name_entry place =
            name_index_find(&placing->places, (struct bytes){&row->id, sizeof row->id});
        if (place.count > 0) {
            memcpy(placing->blocks + place.first * DENSE_BLOCK_FLOATS, row->values,
                   DENSE_BLOCK_FLOATS * sizeof(float));
        }
    }
    return STATUS_OK;
}

/* Not through a table, whose least size is more than a streaming export needs in all. */
static enum status load_dense_table(struct model_reader *reader, size_t table,
                                    const struct dense_layout *layout, struct placing *placing,
                                    struct error *err)
{
    placing->blocks = calloc(MAX_OF(layout->blocks, 1), DENSE_BLOCK_FLOATS * sizeof(float));
    if (placing->blocks == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(name_index_init(&placing->places, &exact_names, layout->blocks, err));
    struct rows rows = dense_rows(layout, placing->blocks);
    for (size_t i = 0; i < rows.count; i++) {
        name_index_add(&placing->places, (struct bytes){&rows.ids[i], sizeof *rows.ids}, i);
    }
    TRY(model_reader_visit_table(reader, table, place_blocks, placing, err));
    dense_from_blocks(layout, placing->blocks, placing->dense);
    return STATUS_OK;
}

enum status model_reader_load_dense(struct model_reader *reader, float **dense, struct error *err)
{
    const struct parameters *parameters = &reader->setup.parameters;
    *dense = memory_aligned(parameters->dense_floats, sizeof(float));
    enum status status = *dense == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
    for (size_t t = parameters->sparse_tables; status == STATUS_OK && t < parameters->schema.count;
         t++) {
        struct placing placing = {.dense = *dense};
        status = load_dense_table(reader, t, &parameters->dense[t - parameters->sparse_tables],
                                  &placing, err);
        name_index_fini(&placing.places);
        free(placing.blocks);
    }
    return status;
}

/* A model key that this build lacks is passed on, to be refused: it may change the scores. */
static bool shapes_scores(const char *key)
{
    enum key_effect effect = job_key_effect(key);
    bool is_unknown = effect == EFFECT_LOCAL && strncmp(key, "model.", strlen("model.")) == 0;
    return is_unknown || effect == EFFECT_MODEL || strcmp(key, "data.format") == 0 ||
           strcmp(key, "data.columns") == 0 || strcmp(key, "data.weight") == 0 ||
           strcmp(key, "data.delimiter") == 0 || strcmp(key, "data.escape") == 0;
}

static enum status restore_job(struct job *job, struct bytes settings, struct error *err)
{
    TRY(conf_create(job_keys, job_key_count, job, &job->conf, err));
    job->path = job->name = "the checkpoint";
    job->train.batch_size = 1;
    job->train.dense_optimizer.type = job->train.sparse_optimizer.type = OPTIMIZER_SGD;
    job->train.dense_optimizer.lr = job->train.sparse_optimizer.lr = 1;
    struct buffer text = {0};
    enum status status = STATUS_OK;
    for (struct setting line; status == STATUS_OK && settings_next(&settings, &line);) {
        if (shapes_scores(line.key)) {
            buffer_clear(&text);
            buffer_printf(&text, "%s=%.*s", line.key, (int)line.value.size,
                          (const char *)line.value.data);
            status =
                text.failed ? FAIL_NO_MEMORY(err) : conf_set(job->conf, buffer_text(&text), err);
        }
    }
    buffer_fini(&text);
    return status;
}

static enum status check_fit(const struct model_reader *reader, const struct manifest *manifest,
                             struct error *err)
{
    const struct schema *stored = &manifest->schema;
    const struct schema *needed = &reader->setup.parameters.schema;
    /* Admission's counts come last, and are no part of the model. */
    bool fits = stored->count == needed->count ||
                (stored->count > needed->count && stored->tables[needed->count].counts_for != 0);
    for (size_t t = 0; fits && t < needed->count; t++) {
        fits = strcmp(stored->tables[t].name, needed->tables[t].name) == 0 &&
               stored->tables[t].dim == needed->tables[t].dim;
    }
    if (!fits) {
        return FAIL(err, STATUS_INVALID, "its tables are not those that its settings describe");
    }
    struct buffer settings = {0};
    setup_describe(&reader->setup, &settings);
    enum status status = settings.failed
                             ? FAIL_NO_MEMORY(err)
                             : stored_settings_check_shapes(manifest, buffer_bytes(&settings), err);
    buffer_fini(&settings);
    return status;
}

static enum status restore_setup(struct model_reader *reader, struct error *err)
{
    if (!settings_find(reader->manifest.settings, "data.sparse", &(struct bytes){0})) {
        return FAIL(err, STATUS_INVALID, "the trainer did not write it, so it describes no model");
    }
    TRY(restore_job(&reader->job, reader->manifest.settings, err));
    TRY(setup_init(&reader->setup, &reader->job, err));
    return check_fit(reader, &reader->manifest, err);
}

static enum status rebuild_model(struct model_reader *reader, struct error *err)
{
    enum status status = restore_setup(reader, err);
    return status == STATUS_OK
               ? STATUS_OK
               : FAIL_WRAP(err, status, "%s/step-%" PRIu64, reader->dir, reader->manifest.step);
}

static enum status keep_manifest(void *copy, const struct manifest *manifest, struct error *err)
{
    return manifest_decode(buffer_bytes(&manifest->encoded), copy, err);
}

enum status model_reader_open(struct model_reader *reader, const struct job *place,
                              struct checkpoint_selector selector, const _Atomic bool *stop,
                              struct error *err)
{
    static const struct parameters no_parameters;
    *reader = (struct model_reader){0};
    if (place->checkpoint.dir.local == NULL) {
        return FAIL(err, STATUS_INVALID, "%s has no checkpoint.dir, so there is no saved model",
                    place->path);
    }
    TRY(store_open(&reader->store, place, &no_parameters, err));
    reader->session = &reader->store.session;
    reader->session->stop = stop;
    reader->dir = store_path(&reader->store, &place->checkpoint.dir);
    TRY(checkpoint_select(reader->session, reader->dir, selector, keep_manifest, &reader->manifest,
                          err));
    TRY(rebuild_model(reader, err));
    return model_reader_load_dense(reader, &reader->dense, err);
}

enum status model_reader_borrow(struct model_reader *reader, struct session *session,
                                const char *dir, const struct manifest *manifest, struct error *err)
{
    *reader = (struct model_reader){.session = session, .dir = dir};
    TRY(keep_manifest(&reader->manifest, manifest, err));
    return rebuild_model(reader, err);
}

static bool next_shaping_scores(struct bytes *settings, struct setting *line)
{
    while (settings_next(settings, line)) {
        if (shapes_scores(line->key)) {
            return true;
        }
    }
    return false;
}

static bool is_same_model(struct bytes settings, struct bytes other_settings)
{
    struct setting line;
    struct setting other;
    while (next_shaping_scores(&settings, &line)) {
        if (!next_shaping_scores(&other_settings, &other) || strcmp(line.key, other.key) != 0 ||
            !bytes_equal(line.value, other.value)) {
            return false;
        }
    }
    return !next_shaping_scores(&other_settings, &other);
}

enum status model_reader_turn_to(struct model_reader *reader, const struct manifest *manifest,
                                 struct error *err)
{
    if (!is_same_model(reader->manifest.settings, manifest->settings) ||
        check_fit(reader, manifest, err) != STATUS_OK) {
        return STATUS_END;
    }
    struct manifest copy = {0};
    enum status status = keep_manifest(&copy, manifest, err);
    if (status != STATUS_OK) {
        manifest_fini(&copy);
        return status;
    }
    manifest_fini(&reader->manifest);
    reader->manifest = copy;
    reader->lacks_file = false;
    copy_survey_fini(&reader->copies);
    return STATUS_OK;
}

static enum status note_save(void *save_id, const struct manifest *manifest, struct error *err)
{
    (void)err;
    *(uint64_t *)save_id = manifest->save_id;
    return STATUS_OK;
}

/* After a file was missing: STATUS_AGAIN if the selector has come to mean another checkpoint. */
static enum status look_for_successor(struct model_reader *reader,
                                      struct checkpoint_selector selector, enum status failure,
                                      struct error *err)
{
    uint64_t save_id;
    struct error unused;
    enum status status =
        checkpoint_select(reader->session, reader->dir, selector, note_save, &save_id, &unused);
    if (status == STATUS_OK && save_id != reader->manifest.save_id) {
        return STATUS_AGAIN;
    }
    return status == STATUS_INVALID ? fail_removed(reader, err) : failure;
}

enum status model_reader_use(struct model_reader *reader, const struct job *place,
                             struct checkpoint_selector selector, const _Atomic bool *stop,
                             model_user use, void *context, struct error *err)
{
    for (int attempt = 1;; attempt++) {
        enum status status = model_reader_open(reader, place, selector, stop, err);
        if (status == STATUS_OK) {
            status = use(context, reader, err);
        }
        if (status != STATUS_OK && reader->lacks_file) {
            status = look_for_successor(reader, selector, status, err);
        }
        if (status != STATUS_AGAIN) {
            return status;
        }
        if (attempt == ATTEMPTS_MAX) {
            return fail_removed(reader, err);
        }
        log_info("%s/step-%" PRIu64 " was pruned meanwhile; going on with its successor",
                 reader->dir, reader->manifest.step);
        model_reader_close(reader);
    }
}

void model_reader_close(struct model_reader *reader)
{
    free(reader->dense);
    copy_survey_fini(&reader->copies);
    setup_fini(&reader->setup);
    job_fini(&reader->job);
    manifest_fini(&reader->manifest);
    store_close(&reader->store);
}
