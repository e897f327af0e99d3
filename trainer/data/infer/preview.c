#include "trainer/data/infer/preview.h"

#include "trainer/data/dataset_files.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parse/builder.h"
#include "trainer/data/probe.h"

enum {
    PREVIEW_BYTES_MAX = 16 << 20
};

struct preview {
    struct recipe recipe; /* A copy that is never plain, so that every value passes the watcher. */
    struct probe probe;
    struct builder builder;
    struct batch *batch;
    struct buffer values;
    struct arena texts;
};

static void watch(void *context, size_t field, struct bytes text, float value)
{
    struct preview *preview = context;
    /* The id is made next. Until the row is read, `id` is its place among the field's. */
    struct preview_value seen = {
        field, arena_printf(&preview->texts, "%.*s", (int)text.size, (const char *)text.data),
        value, preview->builder.entries.lists[field].ids.size / sizeof(uint64_t)};
    buffer_append(&preview->values, &seen, sizeof seen);
    preview->values.failed |= seen.text == NULL;
}

/* STATUS_INVALID for a wrong row. */
static enum status read_row(struct preview *preview, const struct data_file *file,
                            struct preview_row *row, struct error *err)
{
    buffer_clear(&preview->values);
    arena_fini(&preview->texts);
    builder_start(&preview->builder, preview->batch);
    TRY(builder_add(&preview->builder, preview->probe.layout, buffer_bytes(&preview->probe.row),
                    err));
    const struct batch_storage *storage = preview->builder.storage;
    struct preview_value *values = (void *)preview->values.data;
    size_t value_count = preview->values.size / sizeof *values;
    for (size_t i = 0; i < value_count; i++) {
        const struct buffer *ids = &preview->builder.entries.lists[values[i].field].ids;
        values[i].id = ((const uint64_t *)(const void *)ids->data)[values[i].id];
    }
    for (size_t i = 0; i < preview->recipe.features.label_count; i++) {
        storage->labels[i] = label_resolve(&preview->recipe.labels[i], storage->labels[i]);
    }
    *row = (struct preview_row){.layout = preview->probe.layout,
                                .cells = &preview->builder.cells,
                                .path = file->path,
                                .line = preview->probe.line,
                                .labels = storage->labels,
                                .weight = storage->weights[0],
                                .dense = storage->dense,
                                .values = values,
                                .value_count = value_count};
    return preview->values.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

struct preview_request {
    const struct data_file *file;
    bool with_labels;
    const struct features *features;
    size_t rows_max;
    preview_visitor visit;
    void *context;
};

static enum status visit_rows(struct preview *preview, const struct preview_request *wanted,
                              struct error *err)
{
    const struct data_file *file = wanted->file;
    const struct job *job = preview->recipe.job;
    struct probe *probe = &preview->probe;
    struct layout_request request = {job, &preview->recipe.features,
                                     .with_labels = wanted->with_labels};
    TRY(builder_init(&preview->builder, &request, 1, err));
    preview->builder.entries.watch = watch;
    preview->builder.entries.watch_context = preview;
    TRY(probe_open(probe, &request, file->path, file->size, err));
    for (size_t rows = 0, bytes = 0; rows < wanted->rows_max && bytes < PREVIEW_BYTES_MAX;) {
        TRY(probe_next(probe, err));
        bytes += probe->row.size;
        struct preview_row row;
        enum status status = read_row(preview, file, &row, err);
        if (status != STATUS_INVALID) {
            TRY(status);
            row.is_last = rows + 1 == wanted->rows_max || bytes >= PREVIEW_BYTES_MAX;
            TRY(wanted->visit(wanted->context, &row, err));
            rows++;
        }
    }
    return STATUS_OK;
}

static enum status visit_file(void *context, struct error *err)
{
    const struct preview_request *wanted = context;
    const struct features *features = wanted->features;
    struct preview preview = {.recipe = *recipe_of(features), .batch = batch_create(features, 1)};
    preview.recipe.is_plain = false;
    enum status status =
        preview.batch == NULL ? FAIL_NO_MEMORY(err) : visit_rows(&preview, wanted, err);
    probe_fini(&preview.probe);
    builder_fini(&preview.builder);
    batch_destroy(preview.batch);
    buffer_fini(&preview.values);
    arena_fini(&preview.texts);
    return status == STATUS_END ? STATUS_OK : status;
}

enum status preview_visit(const struct dataset *dataset, const struct features *features,
                          size_t rows_max, preview_visitor visit, void *context, struct error *err)
{
    struct preview_request wanted = {
        dataset->files, dataset->with_labels, features, rows_max, visit, context};
    return dataset->file_count == 0 ? STATUS_OK : stall_run(visit_file, &wanted, err);
}
