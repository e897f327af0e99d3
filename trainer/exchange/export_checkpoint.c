/* All servers' shares of one checkpoint, in one folder, each as one full file.
 * Declared in export.h. */
#include "common/base/atomic_file.h"
#include "common/checkpoint/directory.h"
#include "common/checkpoint/rows_file.h"
#include "trainer/exchange/export.h"

static enum status copy_block(void *file, const struct row_block *block, struct error *err)
{
    return rows_file_append(file, (struct bytes){block->data, block->count * block->row_bytes},
                            err);
}

static enum status copy_share(struct model_reader *reader, const struct folder *step, size_t table,
                              size_t shard, struct buffer *files, struct error *err)
{
    const struct manifest *manifest = &reader->manifest;
    struct rows_file file;
    enum status status = rows_file_create(&file, step, &manifest->schema.tables[table],
                                          manifest->save_id, shard, NULL, err);
    if (status == STATUS_OK) {
        status = model_reader_visit_share(reader, table, shard, copy_block, &file, err);
    }
    status = status == STATUS_OK ? rows_file_finish(&file, err) : status;
    buffer_append(files, &file.so_far, sizeof file.so_far);
    rows_file_close(&file);
    return status;
}

/* The copy has no other checkpoint beside it that could be the best. */
static enum status commit(const struct folder *dir, const struct manifest *original,
                          const struct buffer *files, struct error *err)
{
    struct manifest copy = *original;
    copy.files = buffer_bytes(files);
    copy.bases = copy.servers = (struct bytes){0};
    if (copy.validation.best_step != copy.step) {
        memset(&copy.validation, 0, sizeof copy.validation);
    }
    copy.encoded = (struct buffer){0};
    manifest_encode(&copy, &copy.encoded);
    enum status status = files->failed || copy.encoded.failed
                             ? FAIL_NO_MEMORY(err)
                             : directory_commit(dir, &copy, 0, err);
    buffer_fini(&copy.encoded);
    return status;
}

static enum status copy_step(struct model_reader *reader, const struct folder *dir,
                             struct error *err)
{
    const struct manifest *manifest = &reader->manifest;
    struct folder step;
    enum status status = folder_enter(&step, dir, step_name(manifest->step).text, true, err);
    struct buffer files = {0};
    for (size_t shard = 0; status == STATUS_OK && shard < manifest->shards; shard++) {
        for (size_t t = 0; status == STATUS_OK && t < manifest->schema.count; t++) {
            status = copy_share(reader, &step, t, shard, &files, err);
        }
    }
    folder_close(&step);
    status = status == STATUS_OK ? commit(dir, manifest, &files, err) : status;
    buffer_fini(&files);
    return status;
}

enum status export_checkpoint(struct model_reader *reader, const char *path, struct error *err)
{
    struct atomic_file output;
    TRY(atomic_file_open_folder(&output, path, err));
    struct folder dir;
    enum status status = folder_open(&dir, NULL, output.temporary, false, err);
    status = status == STATUS_OK ? copy_step(reader, &dir, err) : status;
    folder_close(&dir);
    return atomic_file_close(&output, status, err);
}
