#include "trainer/serve/live_model.h"

#include "common/base/log.h"
#include "common/base/thread.h"
#include "trainer/model/model_reader.h"

#include <inttypes.h>
#include <stdlib.h>

struct view {
    struct model_view shown;
    struct live_model *model;
    struct view *next;
};

struct live_model {
    struct live_model_options options;
    struct model_reader reader;
    struct table *tables[TABLES_MAX];
    struct monitor monitor;
    struct view *idle;
};

static void drop_tables(struct live_model *model)
{
    for (size_t t = 0; t < TABLES_MAX; t++) {
        table_destroy(model->tables[t]);
        model->tables[t] = NULL;
    }
}

static enum status load_tables(void *context, struct model_reader *reader, struct error *err)
{
    struct live_model *model = context;
    drop_tables(model);
    for (size_t t = 0; t < reader->setup.features->table_count; t++) {
        TRY(model_reader_load_table(reader, t, &model->tables[t], err));
    }
    return STATUS_OK;
}

enum status live_model_open(const struct live_model_options *options, struct live_model **out,
                            struct error *err)
{
    if (options->has_remote_rows) {
        return FAIL(err, STATUS_INVALID, "this build cannot leave the rows on servers");
    }
    struct live_model *model = calloc(1, sizeof *model);
    if (model == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    model->options = *options;
    monitor_init(&model->monitor);
    enum status status = model_reader_use(&model->reader, options->job, options->selector,
                                          options->stop, load_tables, model, err);
    if (status != STATUS_OK) {
        live_model_close(model);
        return status;
    }
    log_info("serving %s/step-%" PRIu64, model->reader.dir, model->reader.manifest.step);
    *out = model;
    return STATUS_OK;
}

void live_model_close(struct live_model *model)
{
    if (model == NULL) {
        return;
    }
    for (struct view *view; (view = model->idle) != NULL;) {
        model->idle = view->next;
        if (view->shown.scratch != NULL) {
            model->options.destroy_scratch(view->shown.scratch);
        }
        free(view);
    }
    drop_tables(model);
    model_reader_close(&model->reader);
    monitor_fini(&model->monitor);
    free(model);
}

enum status live_model_acquire(struct live_model *model, struct model_view **out, struct error *err)
{
    monitor_lock(&model->monitor);
    struct view *view = model->idle;
    if (view != NULL) {
        model->idle = view->next;
    }
    monitor_unlock(&model->monitor);
    if (view == NULL && (view = calloc(1, sizeof *view)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    view->model = model;
    view->shown.setup = &model->reader.setup;
    view->shown.dense = model->reader.dense;
    view->shown.step = model->reader.manifest.step;
    *out = &view->shown;
    return STATUS_OK;
}

void live_model_release(struct model_view *shown)
{
    struct view *view = (struct view *)shown;
    struct live_model *model = view->model;
    monitor_lock(&model->monitor);
    view->next = model->idle;
    model->idle = view;
    monitor_unlock(&model->monitor);
}

enum status live_model_read(struct model_view *shown, const struct rows *rows, struct error *err)
{
    (void)err;
    const struct live_model *model = ((struct view *)shown)->model;
    for (size_t t = 0; t < shown->setup->features->table_count; t++) {
        table_read(model->tables[t], READ_MARKED, &rows[t]);
    }
    return STATUS_OK;
}

struct live_model_stats live_model_stats(struct live_model *model)
{
    const struct manifest *manifest = &model->reader.manifest;
    struct live_model_stats stats = {.step = manifest->step,
                                     .saved_at_us = manifest->saved_at_us,
                                     .table_rows = manifest_lookup_rows(manifest)};
    for (size_t t = 0; t < model->reader.setup.features->table_count; t++) {
        stats.table_bytes += table_bytes(model->tables[t]);
    }
    return stats;
}
